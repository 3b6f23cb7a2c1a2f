// RWKV-7's key control on its own, for a layer with a hook after it. A thread per channel.
//   k, v, a, v_first, v_gate, kappa, key, value: [rows, WIDTH]      k_k, k_a: [WIDTH]
const N = {{HEAD_SIZE}}u;
#include control

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  let row = id.y;
  if channel >= {{WIDTH}}u { return; }
  let head = channel / N * N;
  var squares = 0.0;
  for (var j = head; j < head + N; j++) { squares += k(row, j) * k_k(j) * k(row, j) * k_k(j); }
  set_kappa(row, channel, k(row, channel) * k_k(channel) / max(sqrt(squares), 1e-12));
  set_key(row, channel, controlled_key(row, channel));
  set_value(row, channel, controlled_value(row, channel));
}
