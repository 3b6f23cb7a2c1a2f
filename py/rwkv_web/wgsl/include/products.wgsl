// What the matrix kernels share. One dispatch does several products, each described by a segment,
// so that a pipeline depends on formats and tile shape alone and serves every layer.
// Offsets and strides of values count vectors of four.
#include step
#include activations
#include weights

const NONE = {{NONE}}u;

struct Segment {
  place: Place,
  first_group: u32,  // NONE in unused segments
  format: u32,       // an index into FORMATS
  columns: u32,
  activation: u32,   // an index into ACTIVATIONS, or NONE
  x: u32,            // in inputs
  out: u32,          // in outputs
  bias: u32,         // in biases, or NONE
  gate: u32,         // in gates, or NONE
  add: u32,          // in addends, or NONE
  scale: f32,
  @size(8) lanes: u32,
}

struct Strides { x: u32, out: u32, gate: u32, add: u32 }

struct Products {
  strides: Strides,  // from one token to the next
  segments: array<Segment, {{MAX_SEGMENTS}}>,
  counted: u32,      // which of the step's counts is the number of tokens
  splits: u32,       // how many workgroups share a tile's columns
}

var<uniform> products: Products;
var<storage, read> inputs: array<vec4f>;   // zero past a value's width
var<storage, read> gates: array<vec4f>;
var<storage, read> addends: array<vec4f>;
var<storage, read> biases: array<vec4f>;
var<storage, read_write> outputs: array<vec4f>;

fn segment_of(group: u32) -> Segment {
  var index = 0u;
  for (var n = 1u; n < {{MAX_SEGMENTS}}u; n++) {
    index += select(0u, 1u, group >= products.segments[n].first_group);
  }
  return products.segments[index];
}

fn token_count() -> u32 {
  return table.counts[products.counted];
}

// Where a token's input starts. Tokens past the last read the last, and write nothing.
fn input_of(segment: Segment, token: u32) -> u32 {
  return min(token, token_count() - 1u) * products.strides.x + segment.x;
}

// sum + w · x, in an order that makes four fused multiply-adds.
fn add_dot(sum: f32, w: vec4f, x: vec4f) -> f32 {
  return sum + w.x * x.x + w.y * x.y + w.z * x.z + w.w * x.w;
}

// The epilogue: turns the sums of a quad (four rows) into its outputs, with zeros past the end.
fn finish(segment: Segment, token: u32, quad: u32, sums: vec4f) {
  if token >= token_count() || quad * 4u >= segment.place.rows { return; }
  let at = token * products.strides.out + segment.out + quad;
  var out = sums * segment.scale;
  if segment.bias != NONE { out += biases[segment.bias + quad]; }
  switch segment.activation {
#for name in ACTIVATIONS
    case {{nth}}u: { out = activate_{{name}}(out); }
#end
    default: {}
  }
  if segment.gate != NONE { out *= gates[token * products.strides.gate + segment.gate + quad]; }
  if segment.add != NONE { out += addends[token * products.strides.add + segment.add + quad]; }
  outputs[at] = select(vec4f(), out, quad * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(segment.place.rows));
}
