// Layer norm, token shift and the mixes after them. A workgroup per token, which normalises the
// token before it as well. The first token of a run normalises the run's last instead, and so it
// alone reads and writes the state.
//   x, h, d, out0, out1, …: [tokens, WIDTH]      weight, bias, share0, share1, …: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include moments

var<storage, read_write> last: array<f32>;  // [slots, WIDTH]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.y;
  let entry = table.entries[token];
  let tokens = vec2u(token, entry.partner);
  let statistics = moments(thread, tokens);
  for (var i = thread; i < WIDTH; i += THREADS) {
    let both = normalised(tokens, i, statistics);
    let h = both.x;
    var d = both.y - h;
    if entry.starts_run == 1u {
      d = last[entry.slot * WIDTH + i] - h;
      last[entry.slot * WIDTH + i] = both.y;
    }
#for n in REPEATS
    set_out{{n}}(token, i, h + share{{n}}(i) * d);
#end
#if has.h
    set_h(token, i, h);
#end
#if has.d
    set_d(token, i, d);
#end
  }
}
