// The derivative of each function of activations.wgsl, under the name that `@slope` gives it.
fn activate_sigmoid_slope(x: vec4f) -> vec4f { return activate_sigmoid(x) * activate_sigmoid(-x); }
fn activate_tanh_slope(x: vec4f) -> vec4f { return 4.0 * activate_sigmoid_slope(2.0 * x); }
fn activate_squared_relu_slope(x: vec4f) -> vec4f { return 2.0 * max(x, vec4f()); }

fn activate_silu_slope(x: vec4f) -> vec4f {
  return activate_sigmoid(x) + x * activate_sigmoid_slope(x);
}

fn activate_decay_slope(x: vec4f) -> vec4f {
  return -{{DECAY_SCALE}} * activate_sigmoid_slope(x) * activate_decay(x);
}
