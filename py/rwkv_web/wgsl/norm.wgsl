// Layer norm, of every token or of the step's outputs only. A workgroup per token.
//   x, h: [tokens, WIDTH]      weight, bias: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include moments

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
#if has.only
  let tokens = vec2u(table.entries[group.y].output);
#else
  let tokens = vec2u(group.y);
#end
  let statistics = moments(thread, tokens);
  for (var i = thread; i < WIDTH; i += THREADS) {
    set_h(group.y, i, normalised(tokens, i, statistics).x);
  }
}
