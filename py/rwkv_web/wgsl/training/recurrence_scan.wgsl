// The part of a recurrence's derivative that goes token by token: the states from the first token
// on, and then their gradients from the last. A thread owns a value's column, and needs no other.
//   r, w, k, v, kappa, a, d_y: [tokens, heads × N]
#include training/history

var<storage, read> S: array<f32>;          // before the first token
var<storage, read_write> d_S: array<f32>;  // after the last token, and in the end before the first

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  if channel >= WIDTH { return; }
  let first = channel / N * N;
  let column = first * N + channel % N;
  var s: array<f32, N>;
#loop i in HEAD_SIZE
  s[i] = S[column + i * N];
  history[state_at(0u) + column + i * N] = s[i];
#end

  for (var token = 0u; token < table.counts.x; token++) {
    let own_v = v(token, channel);
#if has.kappa
    var recalled = 0.0;
#loop i in HEAD_SIZE
    recalled += kappa(token, first + i) * s[i];
#end
    history[recalled_at(token) + channel] = recalled;
#end
#loop i in HEAD_SIZE
    s[i] = decay(token, first + i) * s[i] + k(token, first + i) * own_v;
#if has.kappa
    s[i] -= kappa(token, first + i) * a(token, first + i) * recalled;
#end
    history[state_at(token + 1u) + column + i * N] = s[i];
#end
  }

  // From here on, s is the column's gradient.
#loop i in HEAD_SIZE
  s[i] = d_S[column + i * N];
#end
  for (var left = table.counts.x; left > 0u; left--) {
    let token = left - 1u;
    let own_d_y = d_y(token, channel);
    var d_v = 0.0;
    var d_recalled = 0.0;
#loop i in HEAD_SIZE
#if has.kappa
    s[i] += r(token, first + i) * own_d_y;
    d_recalled -= kappa(token, first + i) * a(token, first + i) * s[i];
#end
    d_v += k(token, first + i) * s[i];
    history[gradient_at(token) + column + i * N] = s[i];
#end
    history[d_v_at(token) + channel] = d_v;
    history[d_recalled_at(token) + channel] = d_recalled;
#loop i in HEAD_SIZE
#if has.kappa
    s[i] = decay(token, first + i) * s[i] + kappa(token, first + i) * d_recalled;
#else
    s[i] = decay(token, first + i) * s[i] + r(token, first + i) * own_d_y;
#end
#end
  }
#loop i in HEAD_SIZE
  d_S[column + i * N] = s[i];
#end
}
