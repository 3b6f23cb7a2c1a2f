// out = the memory of each token's sequence. A thread per channel.
//   out: [tokens, WIDTH]
const WIDTH = {{WIDTH}}u;
#include step

var<storage, read> memory: array<f32>;  // [slots, WIDTH]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= WIDTH { return; }
  set_out(id.y, id.x, memory[table.entries[id.y].slot * WIDTH + id.x]);
}
