// INT8: each value as one of 256 even steps from a block's lowest value to its highest.
#include encoding

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let first = id.x * 128u;
  if first >= slice.columns { return; }
  let padding = load_four(id.y, first, 0.0).x;  // moves neither end
  var lows = vec4f(padding);
  var highs = lows;
  for (var n = 0u; n < 32u; n++) {
    let x = load_four(id.y, first + 4u * n, padding);
    lows = min(lows, x);
    highs = max(highs, x);
  }
  let low = as_half(min(min(lows.x, lows.y), min(lows.z, lows.w)));
  let high = as_half(max(max(highs.x, highs.y), max(highs.z, highs.w)));
  packed[tail_of(id.y) + id.x] = half_bits(low) | (half_bits(high) << 16u);

  let steps = 255.0 / select(high - low, 1.0, high == low);
  for (var n = 0u; n < 32u; n++) {
    let nearest = round((load_four(id.y, first + 4u * n, padding) - low) * steps);
    let q = vec4u(clamp(nearest, vec4f(0.0), vec4f(255.0))) << vec4u(0u, 8u, 16u, 24u);
    packed[body_of(id.y) + id.x * 32u + n] = q.x | q.y | q.z | q.w;
  }
}
