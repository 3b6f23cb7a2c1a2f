// RWKV-4's recurrence. A thread per channel and run.
//   r, k, v, out: [tokens, WIDTH]      w, u: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include activations

var<storage, read_write> sums: array<f32>;  // [slots, 3, WIDTH]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let i = id.x;
  if i >= WIDTH { return; }
  let run = table.entries[id.y];
  let at = run.run_slot * 3u * WIDTH + i;
  // The numerator and the denominator, each divided by e^exponent.
  var fraction = vec2f(sums[at], sums[at + WIDTH]);
  var exponent = sums[at + 2u * WIDTH];
  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
    let key = k(token, i);
    let term = vec2f(v(token, i), 1.0);
    let boosted = u(i) + key;
    let largest = max(exponent, boosted);
    let mean = safe_exp(exponent - largest) * fraction + safe_exp(boosted - largest) * term;
    set_out(token, i, r(token, i) * mean.x / mean.y);

    let decayed = exponent + w(i);
    exponent = max(decayed, key);
    fraction = safe_exp(decayed - exponent) * fraction + safe_exp(key - exponent) * term;
  }
  sums[at] = fraction.x;
  sums[at + WIDTH] = fraction.y;
  sums[at + 2u * WIDTH] = exponent;
}
