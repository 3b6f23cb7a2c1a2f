// The keys' half of the key control's derivative. A thread per head of a token.
//   k, a, d_kappa, d_k_tilde, d_k, d_a: [tokens, heads × N]      k_k, k_a: [heads × N]
#include step

const N = {{HEAD_SIZE}}u;

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let first = id.x * N;
  if token >= table.counts.x { return; }
  var sums = vec2f();  // of raw² and raw × d_kappa, where raw is kappa before its normalising
  for (var i = first; i < first + N; i++) {
    let raw = k(token, i) * k_k(i);
    sums += raw * vec2f(raw, d_kappa(token, i));
  }
  let scale = 1.0 / max(sqrt(sums.x), {{min_length}});
  for (var i = first; i < first + N; i++) {
    let kappa = k(token, i) * k_k(i) * scale;
    let by_kappa = (d_kappa(token, i) - sums.y * scale * kappa) * scale * k_k(i);
    set_d_k(token, i, by_kappa + d_k_tilde(token, i) * (1.0 + (a(token, i) - 1.0) * k_a(i)));
    set_d_a(token, i, d_k_tilde(token, i) * k(token, i) * k_a(i));
  }
}
