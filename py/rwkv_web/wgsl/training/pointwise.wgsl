// out = activation(x) ⊙ share ⊙ gate + add, with those of them that it has. A thread per channel.
//   x, gate, add, out: [tokens, WIDTH]      share: [WIDTH]
#include activations

fn activate_sigmoid_slope(x: vec4f) -> vec4f { return activate_sigmoid(x) * activate_sigmoid(-x); }
fn activate_tanh_slope(x: vec4f) -> vec4f { return 4.0 * activate_sigmoid_slope(2.0 * x); }
fn activate_silu_slope(x: vec4f) -> vec4f { return activate_sigmoid(x) + x * activate_sigmoid_slope(x); }
fn activate_squared_relu_slope(x: vec4f) -> vec4f { return 2.0 * max(x, vec4f()); }
fn activate_decay_slope(x: vec4f) -> vec4f { return -0.606531 * activate_sigmoid_slope(x) * activate_decay(x); }

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  var out = x(id.y, id.x);
#if ACTIVATION
  out = activate_{{ACTIVATION}}(vec4f(out)).x;
#end
#if has.share
  out *= share(id.x);
#end
#if has.gate
  out *= gate(id.y, id.x);
#end
#if has.add
  out += add(id.y, id.x);
#end
  set_out(id.y, id.x, out);
}
