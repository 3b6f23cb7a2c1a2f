// Layer norm and token shift. A workgroup per token, which normalises the token before it as well.
// The first token of a run normalises the last instead, so it alone reads and writes the state.
//   x, each mix, h, d: [tokens, WIDTH]      weight, bias, each share: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include moments

var<storage, read_write> memory: array<f32>;  // [slots, WIDTH]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.y;
  let entry = table.entries[token];
  let tokens = vec2u(token, entry.other);
  let of_tokens = moments(thread, tokens);
  for (var i = thread; i < WIDTH; i += THREADS) {
    let both = normalised(tokens, i, of_tokens);
    let h = both.x;
    var d = both.y - h;
    if entry.opens == 1u {
      d = memory[entry.slot * WIDTH + i] - h;
      memory[entry.slot * WIDTH + i] = both.y;
    }
#for n in MIXES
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
