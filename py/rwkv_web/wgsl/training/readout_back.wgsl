// The derivative of group norm, bonus and gate. A thread per head of a token.
//   y, g, r, k, v, d_out and their gradients: [tokens, heads × N]      weight, bias, bonus: [heads × N]
#include step

const N = {{HEAD_SIZE}}u;

fn d_ungated(token: u32, i: u32) -> f32 {
#if has.g
  return d_out(token, i) * g(token, i);
#else
  return d_out(token, i);
#end
}

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let token = id.y;
  let first = id.x * N;
  if token >= table.counts.x { return; }
  var mean = 0.0;
  for (var i = first; i < first + N; i++) { mean += y(token, i); }
  mean /= f32(N);
  var means = vec3f();  // of centred², d_unit and d_unit × centred
  var bonus_weight = vec2f();  // (r ⊙ bonus) · k, and its gradient
  for (var i = first; i < first + N; i++) {
    let centred = y(token, i) - mean;
    let d = d_ungated(token, i);
    means += vec3f(centred * centred, d * weight(i), d * weight(i) * centred);
#if has.bonus
    bonus_weight += vec2f(r(token, i) * bonus(i) * k(token, i), d * v(token, i));
#end
  }
  means /= f32(N);
  let scale = inverseSqrt(means.x + {{epsilon}});

  for (var i = first; i < first + N; i++) {
    let unit = (y(token, i) - mean) * scale;
    let d = d_ungated(token, i);
    set_d_y(token, i, (d * weight(i) - means.y - means.z * scale * unit) * scale);
    var ungated = unit * weight(i) + bias(i);
#if has.bonus
    ungated += bonus_weight.x * v(token, i);
    set_d_r(token, i, bonus_weight.y * bonus(i) * k(token, i));
    set_d_k(token, i, bonus_weight.y * bonus(i) * r(token, i));
    set_d_v(token, i, bonus_weight.x * d);
#end
#if has.g
    set_d_g(token, i, d_out(token, i) * ungated);
#end
  }
}
