// RWKV-7's key control alone, for where a hook or a derivative reads it. A thread per channel.
//   k, v, a, v_first, nu, kappa, k_tilde, v_tilde: [tokens, WIDTH]      k_k, k_a: [WIDTH]
const N = {{HEAD_SIZE}}u;
#include control

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  let token = id.y;
  if channel >= {{WIDTH}}u { return; }
  let head = channel / N * N;
  var squares = 0.0;
  for (var j = head; j < head + N; j++) { squares += k(token, j) * k_k(j) * k(token, j) * k_k(j); }
  let length = max(sqrt(squares), {{min_length}});
  set_kappa(token, channel, k(token, channel) * k_k(channel) / length);
  set_k_tilde(token, channel, controlled_key(token, channel));
  set_v_tilde(token, channel, controlled_value(token, channel));
}
