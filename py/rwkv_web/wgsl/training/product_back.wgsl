// d_x = d_out · matrix + add, for some rows of a packed matrix. A thread takes one span of columns
// and TOKENS tokens, and walks down the rows; LANES threads share that walk, four rows at a time.
// Offsets and strides of values count vectors of four.
#include step
#include weights

const SPANS = {{SPANS}}u;  // in a workgroup
const LANES = {{LANES}}u;

struct Rows {
  place: Place,
  columns: u32,
  scale: f32,
  counted: u32,  // which of the step's counts is the number of tokens
  onto: u32,     // what the sums are added to: see `Onto` in products_back.py
  d_out: u32,
  d_out_stride: u32,
  add: u32,
  add_stride: u32,
  d_x: u32,
  d_x_stride: u32,
}

var<uniform> rows: Rows;
var<storage, read> gradients: array<vec4f>;  // zero past a value's width
var<storage, read> addends: array<vec4f>;
var<storage, read_write> outputs: array<vec4f>;
#if SHARED
var<workgroup> parts: array<vec4f, SPANS * LANES>;
#end

// Adds a quad's sums across the lanes, and writes them.
fn finish(thread: u32, token: u32, quad: u32, part: vec4f) {
  var sum = part;
#if SHARED
  workgroupBarrier();
  parts[thread] = part;
  workgroupBarrier();
  if thread < SPANS {
    for (var lane = 1u; lane < LANES; lane++) { sum += parts[lane * SPANS + thread]; }
  }
#end
  if thread < SPANS && token < table.counts[rows.counted] && 4u * quad < rows.columns {
    let at = token * rows.d_x_stride + rows.d_x + quad;
    sum *= rows.scale;
    if rows.onto == {{ONTO.ADDENDS.value}}u { sum += addends[token * rows.add_stride + rows.add + quad]; }
    if rows.onto == {{ONTO.OUTPUTS.value}}u { sum += outputs[at]; }
    outputs[at] = select(vec4f(), sum, 4u * quad + vec4u(0u, 1u, 2u, 3u) < vec4u(rows.columns));
  }
}

@compute @workgroup_size(SPANS * LANES)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
#for format in FORMATS
  let own_span = group.x * SPANS + thread % SPANS;
  let span = min(own_span, (rows.columns - 1u) / {{format.span}}u);
  let first_token = group.y * {{TOKENS}}u;
#for t in TOKENS
  let input{{t}} = min(first_token + {{t}}u, table.counts[rows.counted] - 1u) * rows.d_out_stride + rows.d_out;
#for k in format.vectors
  var sum{{t}}_{{k}} = vec4f();
#end
#end

#if SHARED
  let lane = thread / SPANS;
#else
  let lane = 0u;
#end
  for (var quad = lane; 4u * quad < rows.place.rows; quad += LANES) {
#for t in TOKENS
    let d{{t}} = gradients[input{{t}} + quad];
#end
#if format.in_strips
    let strip = strip_of(rows.place, 4u * quad);
#for c in 8
    let i{{c}} = 4u * (8u * span + {{c}}u) + quad % 8u / 2u;
    let c{{c}} = codes_{{format.name}}(fetch_{{format.name}}(strip, i{{c}}), i{{c}}, quad % 2u);
#end
#end
#for r in 4
#if format.in_strips
    let w{{r}} = array(vec4f(c0[{{r}}], c1[{{r}}], c2[{{r}}], c3[{{r}}]), vec4f(c4[{{r}}], c5[{{r}}], c6[{{r}}], c7[{{r}}]));
#else
    let w{{r}} = decode_{{format.name}}(row_of(rows.place, 4u * quad + {{r}}u), span);
#end
#for t in TOKENS
#for k in format.vectors
    sum{{t}}_{{k}} += d{{t}}[{{r}}] * w{{r}}[{{k}}];
#end
#end
#end
  }

#for t in TOKENS
#for k in format.vectors
  finish(thread, first_token + {{t}}u, own_span * {{format.vectors}}u + {{k}}u, sum{{t}}_{{k}});
#end
#end
#end
}
