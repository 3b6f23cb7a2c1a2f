// The rest of a recurrence's derivative, for all tokens at once. A thread sums along a key's row.
//   r, w, k, v, kappa, a, d_y and their gradients: [tokens, heads × N]      u: [heads × N]
#include training/history

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let i = id.x;
  if i >= WIDTH { return; }
  let first = i / N * N;
  var d_r = 0.0;
  var d_k = 0.0;
  var d_decay = 0.0;
#if has.kappa
  var d_b = 0.0;      // b is kappa ⊙ a
  var d_kappa = 0.0;  // through what it recalls
#else
  var bonus = 0.0;  // (r ⊙ u) · k, the weight of this token's own v
  var d_bonus = 0.0;
#end
  for (var j = first; j < first + N; j++) {
    let at = i * N + j - first;
    let before = history[state_at(token) + at];
    let G = history[gradient_at(token) + at];
    d_k += G * v(token, j);
    d_decay += G * before;
#if has.kappa
    d_r += history[state_at(token + 1u) + at] * d_y(token, j);
    d_b += -G * history[recalled_at(token) + j];
    d_kappa += before * history[d_recalled_at(token) + j];
#else
    d_r += before * d_y(token, j);
    bonus += r(token, j) * u(j) * k(token, j);
    d_bonus += d_y(token, j) * v(token, j);
#end
  }

  var d_v = history[d_v_at(token) + i];
#if has.kappa
  set_d_w(token, i, d_decay);
  set_d_kappa(token, i, d_kappa + d_b * a(token, i));
  set_d_a(token, i, d_b * kappa(token, i));
#else
  d_r += d_bonus * u(i) * k(token, i);
  d_k += d_bonus * u(i) * r(token, i);
  d_v += bonus * d_y(token, i);
#if has.d_w
  set_d_w(token, i, -safe_exp(w(token, i) - safe_exp(w(token, i))) * d_decay);
#end
#end
  set_d_r(token, i, d_r);
  set_d_k(token, i, d_k);
  set_d_v(token, i, d_v);
}
