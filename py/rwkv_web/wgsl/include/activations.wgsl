// Arguments are clamped where f32 has long saturated: exp overflows above 88.7, and Metal's tanh
// fails above 44.
fn safe_exp(x: f32) -> f32 {
  return exp(clamp(x, -80.0, 80.0));
}

fn sigmoid(x: vec4f) -> vec4f {
  return 1.0 / (1.0 + exp(clamp(-x, vec4f(-80.0), vec4f(80.0))));
}

// In the order of `Activation` in models/stages.py.
fn activate(kind: u32, x: vec4f) -> vec4f {
  switch kind {
    case 1u: { return sigmoid(x); }
    case 2u: { return tanh(clamp(x, vec4f(-10.0), vec4f(10.0))); }
    case 3u: { return x * sigmoid(x); }
    case 4u: { return x * max(x, vec4f(0.0)); }
    case 5u: { return exp(-0.606531 * sigmoid(x)); }
    default: { return x; }
  }
}
