// A product whose input is mostly zeros, as the squared ReLU leaves it. The matrix lies in strips
// of 32 rows, column after column, so the 64 bytes that a zero would multiply are never read.
// LANES threads share a strip. Each notes which of its next 32 columns count, then visits those.
#include products

const THREADS = {{THREADS}}u;
const LANES = {{LANES}}u;
const TOKENS = {{TOKENS}}u;
const SUMS = 8u * TOKENS;

#if SHARED
var<workgroup> parts: array<array<vec4f, THREADS>, SUMS>;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let segment = products.segments[0];
  let lane = thread % LANES;
  let first_quad = (group.x * (THREADS / LANES) + thread / LANES) * 8u;
  let first_token = group.y * TOKENS;
  let strip = strip_of(segment.place, first_quad * 4u);
#for t in TOKENS
  let input{{t}} = input_of(segment, first_token + {{t}}u);
#for q in QUADS
  var sum{{q}}_{{t}} = vec4f();
#end
#end

  for (var first = lane; first < segment.columns / 4u; first += 8u * LANES) {
    var counting = 0u;
    for (var n = 0u; n < 8u && first + n * LANES < segment.columns / 4u; n++) {
      var bits = vec4u();
#for t in TOKENS
      bits |= bitcast<vec4u>(inputs[input{{t}} + first + n * LANES]);
#end
      let flags = select(vec4u(), vec4u(1u, 2u, 4u, 8u), (bits << vec4u(1u)) != vec4u());  // ±0 is 0
      counting |= (flags.x | flags.y | flags.z | flags.w) << (4u * n);
    }
    for (; counting != 0u; counting &= counting - 1u) {
      let bit = firstTrailingBit(counting);
      let four = first + bit / 4u * LANES;
#for format in FORMATS
#for n in 4
      let w{{n}} = decode_{{format.name}}(strip, 4u * (4u * four + bit % 4u) + {{n}}u);
#end
#end
      let w = array(w0[0], w0[1], w1[0], w1[1], w2[0], w2[1], w3[0], w3[1]);
#for t in TOKENS
      let x{{t}} = inputs[input{{t}} + four][bit % 4u];
#for q in QUADS
      sum{{q}}_{{t}} += x{{t}} * w[{{q}}];
#end
#end
    }
  }

#include gather_sums
}
