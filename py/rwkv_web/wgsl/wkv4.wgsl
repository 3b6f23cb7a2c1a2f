// RWKV-4's recurrence. A thread per channel and run.
//   r, k, v, out: [tokens, WIDTH]      w, u: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include activations

var<storage, read_write> memory: array<f32>;  // [slots, 3, WIDTH]

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x;
  if i >= WIDTH { return; }
  let run = table.entries[id.y];
  let at = run.run_slot * 3u * WIDTH + i;
  var sums = vec2f(memory[at], memory[at + WIDTH]);  // numerator and denominator, over e^top
  var top = memory[at + 2u * WIDTH];
  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
    let key = k(token, i);
    let term = vec2f(v(token, i), 1.0);
    let boosted = u(i) + key;
    let now = max(top, boosted);
    let mean = safe_exp(top - now) * sums + safe_exp(boosted - now) * term;
    set_out(token, i, r(token, i) * mean.x / mean.y);

    let decayed = top + w(i);
    top = max(decayed, key);
    sums = safe_exp(decayed - top) * sums + safe_exp(key - top) * term;
  }
  memory[at] = sums.x;
  memory[at + WIDTH] = sums.y;
  memory[at + 2u * WIDTH] = top;
}
