// The token shift's derivative. A thread per channel, from the last token to the first.
//   d_d, d_h: [tokens, WIDTH]
#include step

var<storage, read_write> d_last: array<f32>;  // [WIDTH]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  var later = d_last[id.x];
  for (var left = table.counts.x; left > 0u; left--) {
    let own = d_d(left - 1u, id.x);
    set_d_h(left - 1u, id.x, later - own);
    later = own;
  }
  d_last[id.x] = later;
}
