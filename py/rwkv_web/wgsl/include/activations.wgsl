// Each `Activation` of models/ is the function of its name, after `activate_`.
// Arguments are clamped where f32 has long saturated: exp overflows above 88.7, and Metal's tanh
// fails above 44.
fn safe_exp(x: f32) -> f32 {
  return exp(clamp(x, -80.0, 80.0));
}

fn activate_sigmoid(x: vec4f) -> vec4f {
  return 1.0 / (1.0 + exp(clamp(-x, vec4f(-80.0), vec4f(80.0))));
}

fn activate_tanh(x: vec4f) -> vec4f { return tanh(clamp(x, vec4f(-10.0), vec4f(10.0))); }
fn activate_silu(x: vec4f) -> vec4f { return x * activate_sigmoid(x); }
fn activate_squared_relu(x: vec4f) -> vec4f { return x * max(x, vec4f(0.0)); }
fn activate_decay(x: vec4f) -> vec4f { return exp(-{{DECAY_SCALE}} * activate_sigmoid(x)); }
