// out = the rows of x that belong to the step's outputs. A thread per channel.
//   x: [tokens, WIDTH]      out: [outputs, WIDTH]
#include step

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  set_out(id.y, id.x, x(table.entries[id.y].output, id.x));
}
