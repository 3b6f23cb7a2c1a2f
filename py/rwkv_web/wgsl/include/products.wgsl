// What the matrix kernels share. One dispatch does several products, each described by a segment,
// so that a pipeline depends on formats and tile shape alone and serves every layer.
// Offsets and strides of values count vectors of four.
#include step
#include activations
#include weights

const NONE = 0xffffffffu;
const IN_PLACE = 0xfffffffeu;

struct Segment {
  place: Place,
  first_group: u32,  // NONE in unused segments
  format: u32,       // an index into FORMATS
  columns: u32,
  activation: u32,
  x: u32,            // in inputs
  out: u32,          // in outputs
  bias: u32,         // in biases, or NONE
  gate: u32,         // in extras, or NONE
  add: u32,          // in extras, NONE or IN_PLACE
  scale: f32,
  @size(8) lanes: u32,
}

struct Products {
  counted: u32,      // which of the step's counts is the number of tokens
  input_stride: u32,
  output_stride: u32,
  extra_stride: u32,
  segments: array<Segment, {{MAX_SEGMENTS}}>,
}

var<uniform> products: Products;
var<storage, read> inputs: array<vec4f>;   // [tokens, input_stride], zero past a value's width
var<storage, read> extras: array<vec4f>;   // [tokens, extra_stride]
var<storage, read> biases: array<vec4f>;
var<storage, read_write> outputs: array<vec4f>;  // [tokens, output_stride]

fn segment_of(group: u32) -> Segment {
  var index = 0u;
  for (var n = 1u; n < {{MAX_SEGMENTS}}u; n++) {
    index += u32(group >= products.segments[n].first_group);
  }
  return products.segments[index];
}

fn token_count() -> u32 {
  return table.counts[products.counted];
}

// Where a token's input starts. Tokens past the last read the last, and write nothing.
fn input_of(segment: Segment, token: u32) -> u32 {
  return min(token, token_count() - 1u) * products.input_stride + segment.x;
}

// sum + w · x, in an order that makes four fused multiply-adds.
fn add_dot(sum: f32, w: vec4f, x: vec4f) -> f32 {
  return sum + w.x * x.x + w.y * x.y + w.z * x.z + w.w * x.w;
}

// Turn the sums of rows 4 quad to 4 quad + 3 into their outputs.
fn finish(segment: Segment, token: u32, quad: u32, sums: vec4f) {
  if token >= token_count() || quad * 4u >= segment.place.rows { return; }
  let at = token * products.output_stride + segment.out + quad;
  let extra = token * products.extra_stride + quad;
  var out = sums * segment.scale;
  if segment.bias != NONE { out += biases[segment.bias + quad]; }
  out = activate(segment.activation, out);
  if segment.gate != NONE { out *= extras[extra + segment.gate]; }
  if segment.add == IN_PLACE {
    out += outputs[at];
  } else if segment.add != NONE {
    out += extras[extra + segment.add];
  }
  outputs[at] = select(vec4f(), out, quad * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(segment.place.rows));
}
