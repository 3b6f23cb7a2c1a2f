// Products for one token or a few. A team of neighbouring threads shares 4 × QUADS rows and TOKENS
// tokens, and walks along those rows side by side, 16 bytes each, so that loads coalesce.
// Weights are unpacked four at a time, just before they are used: few registers mean many waves.
// Without SHARED a team is one thread and no barrier is needed, which suits software adapters.
// With PAIRS, each half of a team takes two of its four rows, which needs still fewer registers.
#include products
#include teams

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  share_levels(thread);
  let segment = segment_of(group.x);
  let team = team_of(segment, group.x, thread);
  let first_token = group.y * TOKENS;
#for t in TOKENS
  let input{{t}} = input_of(segment, first_token + {{t}}u);
#end
#if PAIRS
  let lanes = team.lanes / 2u;
  let lane = team.lane & (lanes - 1u);
  let has_second_pair = team.lane >= lanes;
  let first_row = team.first_quad * 4u + select(0u, 2u, has_second_pair);
#else
  let lanes = team.lanes;
  let lane = team.lane;
  let first_row = team.first_quad * 4u;
#end
#for r in ROWS
  let row{{r}} = row_of(segment.place, first_row + {{r}}u);
#for t in TOKENS
  var sum{{r}}_{{t}} = 0.0;
#end
#end

#for format in FORMATS
  if segment.format == {{format.index}}u {
    let fetches = (segment.columns + {{format.fetched}}u - 1u) / {{format.fetched}}u;
    for (var fetch = lane; fetch < fetches; fetch += lanes) {
#if format.partner
      let first = 2u * fetch - fetch % {{format.partner}}u;
#else
      let first = fetch;
#end
#for r in ROWS
      let fetched{{r}} = fetch_{{format.name}}(row{{r}}, first);
#end
#for partner in format.together
      {
        let i = first | {{partner}}u;
#if format.scales_sums
        // For one token it is cheaper to scale a span's sum than each of its codes.
        var x_sum = 0.0;
#for r in ROWS
        var part{{r}} = 0.0;
#end
#for k in format.vectors
        let x{{k}} = inputs[input0 + i * {{format.vectors}}u + {{k}}u];
        x_sum += x{{k}}.x + x{{k}}.y + x{{k}}.z + x{{k}}.w;
#for r in ROWS
        part{{r}} = add_dot(part{{r}}, codes_{{format.name}}(fetched{{r}}, i, {{k}}u), x{{k}});
#end
#end
#for r in ROWS
        let scaling{{r}} = scaling_{{format.name}}(fetched{{r}}, i);
        sum{{r}}_0 += scaling{{r}}.x * part{{r}};
        sum{{r}}_0 += scaling{{r}}.y * x_sum;
#end
#else
#if format.scaled
#for r in ROWS
        let scaling{{r}} = scaling_{{format.name}}(fetched{{r}}, i);
#end
#end
#for k in format.vectors
#for t in TOKENS
        let x{{t}}_{{k}} = inputs[input{{t}} + i * {{format.vectors}}u + {{k}}u];
#end
#for r in ROWS
        var w{{r}}_{{k}} = codes_{{format.name}}(fetched{{r}}, i, {{k}}u);
#if format.scaled
        w{{r}}_{{k}} = scaled(w{{r}}_{{k}}, scaling{{r}});
#end
#for t in TOKENS
        sum{{r}}_{{t}} = add_dot(sum{{r}}_{{t}}, w{{r}}_{{k}}, x{{t}}_{{k}});
#end
#end
#end
#end
      }
#end
    }
  }
#end

#if PAIRS
  let pair = vec2f(sum0_0, sum1_0);
  var sums = array(select(vec4f(pair, 0.0, 0.0), vec4f(0.0, 0.0, pair), has_second_pair));
#else
  let by_row = array(
#for t in TOKENS
#for r in ROWS
    sum{{r}}_{{t}},
#end
#end
  );
  var sums = array(
#for n in SUMS
    vec4f(by_row[4 * {{n}}], by_row[4 * {{n}} + 1], by_row[4 * {{n}} + 2], by_row[4 * {{n}} + 3]),
#end
  );
#end
#include gather_sums
}
