// A product whose input is mostly zeros, as the squared ReLU leaves it. The matrix lies in strips
// of 32 rows, column after column, so the 64 bytes that a zero would multiply are never read.
// A team takes 4 × QUADS rows: a strip or, for more workgroups, a half or a quarter of one. Each
// thread sets a bit for each of its next 32 columns whose input is not zero, then visits those.
#include products
#include teams

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let segment = products.segments[0];
  let team = team_of(segment, group.x, thread);
  let first_token = group.y * TOKENS;
  let strip = strip_of(segment.place, team.first_quad * 4u);
#for t in TOKENS
  let input{{t}} = input_of(segment, first_token + {{t}}u);
#for q in QUADS
  var sum{{q}}_{{t}} = vec4f();
#end
#end

  for (var first = team.lane; first < segment.columns / 4u; first += 8u * team.lanes) {
    var nonzero = 0u;
    for (var n = 0u; n < 8u && first + n * team.lanes < segment.columns / 4u; n++) {
      var bits = vec4u();
#for t in TOKENS
      bits |= bitcast<vec4u>(inputs[input{{t}} + first + n * team.lanes]);
#end
      let flags = select(vec4u(), vec4u(1u, 2u, 4u, 8u), (bits << vec4u(1u)) != vec4u());  // ±0 is 0
      nonzero |= (flags.x | flags.y | flags.z | flags.w) << (4u * n);
    }
    for (; nonzero != 0u; nonzero &= nonzero - 1u) {
      let bit = firstTrailingBit(nonzero);
      let vector = first + bit / 4u * team.lanes;
      let i = 4u * (4u * vector + bit % 4u) + team.first_quad % 8u / 2u;
#for t in TOKENS
      let x{{t}} = inputs[input{{t}} + vector][bit % 4u];
#end
#for format in FORMATS
      let fetched = array(
#for n in OCTETS
        fetch_{{format.name}}(strip, i + {{n}}u),
#end
      );
#for q in QUADS
      let w{{q}} = codes_{{format.name}}(fetched[{{q}} / 2], i, {{q}}u % 2u);
#for t in TOKENS
      sum{{q}}_{{t}} += x{{t}} * w{{q}};
#end
#end
#end
    }
  }

  var sums = array(
#for t in TOKENS
#for q in QUADS
    sum{{q}}_{{t}},
#end
#end
  );
#include gather_sums
}
