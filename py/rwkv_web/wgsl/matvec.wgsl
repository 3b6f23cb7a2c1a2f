// Products for one token or a few. LANES neighbouring threads share 4 × QUADS rows and TOKENS
// tokens, and walk along those rows side by side, 16 bytes each, so that loads coalesce.
// With one lane nothing is shared and no barrier is needed, which suits software adapters.
#include products

const THREADS = {{THREADS}}u;
const LANES = {{LANES}}u;
const QUADS = {{QUADS}}u;
const TOKENS = {{TOKENS}}u;
const SUMS = QUADS * TOKENS;

#if SHARED
var<workgroup> parts: array<array<vec4f, THREADS>, SUMS>;
#end
#if SUBGROUPS
var<workgroup> leaders: array<atomic<u32>, (THREADS + 31u) / 32u>;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
#if SUBGROUPS
  // wgpu's native build leaves shared memory as it finds it.
  if thread % 32u == 0u { atomicStore(&leaders[thread / 32u], 0u); }
  workgroupBarrier();
#end
  let segment = segment_of(group.x);
  let lane = thread % LANES;
  let first_quad = ((group.x - segment.first_group) * (THREADS / LANES) + thread / LANES) * QUADS;
  let first_token = group.y * TOKENS;
#for t in TOKENS
  let input{{t}} = input_of(segment, first_token + {{t}}u);
#end
#for q in QUADS
#for n in 4
  let row{{q}}_{{n}} = row_of(segment.place, (first_quad + {{q}}u) * 4u + {{n}}u);
#end
#for t in TOKENS
  var sum{{q}}_{{t}} = vec4f();
#end
#end

#for format in FORMATS
  if segment.format == {{format.index}}u {
    let spans = (segment.columns + {{format.span}}u - 1u) / {{format.span}}u;
    for (var i = lane; i < spans; i += LANES) {
#for q in QUADS
#for n in 4
      let w{{q}}_{{n}} = decode_{{format.name}}(row{{q}}_{{n}}, i);
#end
#end
#for t in TOKENS
#for k in format.vectors
      let x{{t}}_{{k}} = inputs[input{{t}} + i * {{format.vectors}}u + {{k}}u];
#for q in QUADS
      sum{{q}}_{{t}} += x{{t}}_{{k}} * mat4x4f(w{{q}}_0[{{k}}], w{{q}}_1[{{k}}], w{{q}}_2[{{k}}], w{{q}}_3[{{k}}]);
#end
#end
#end
    }
  }
#end

#include gather_sums
}
