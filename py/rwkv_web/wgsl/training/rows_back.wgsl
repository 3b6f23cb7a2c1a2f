// The rest of a recurrence's derivative, for all tokens at once. A thread sums along a key's row.
//   r, w, k, v, kappa, a, d_y and their gradients: [tokens, heads × N]      u: [heads × N]
#include training/history

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let i = id.x;
  if i >= WIDTH { return; }
  let first = i / N * N;
  var d_r = 0.0;
  var d_k = 0.0;
  var d_kept = 0.0;
  var more = vec2f();
  for (var j = first; j < first + N; j++) {
    let at = i * N + j - first;
    let before = history[state_at(token) + at];
    let G = history[gradient_at(token) + at];
    d_k += G * v(token, j);
    d_kept += G * before;
#if has.kappa
    d_r += history[state_at(token + 1u) + at] * d_y(token, j);
    more += vec2f(-G * history[recalled_at(token) + j], before * history[d_recalled_at(token) + j]);
#else
    d_r += before * d_y(token, j);
    more += vec2f(r(token, j) * u(j) * k(token, j), d_y(token, j) * v(token, j));
#end
  }

  var d_v = history[d_v_at(token) + i];
#if has.kappa
  // `more` is the gradient of kappa ⊙ a, and that of kappa as it recalls.
  set_d_w(token, i, d_kept);
  set_d_kappa(token, i, more.y + more.x * a(token, i));
  set_d_a(token, i, more.x * kappa(token, i));
#else
  // `more` is how well this token's k meets its r, and the gradient of that.
  d_r += more.y * u(i) * k(token, i);
  d_k += more.y * u(i) * r(token, i);
  d_v += more.x * d_y(token, i);
#if has.d_w
  set_d_w(token, i, -safe_exp(w(token, i) - safe_exp(w(token, i))) * d_kept);
#end
#end
  set_d_r(token, i, d_r);
  set_d_k(token, i, d_k);
  set_d_v(token, i, d_v);
}
