// NF4 and SF4: each value as the nearest of 16 levels, times its block's largest size.
#include encoding

const LEVELS = array<f32, 16>({{format.levels}});

fn nearest_levels(x: vec4f) -> u32 {
  var q = vec4u();
#for n in 15
  q += vec4u(x > vec4f((LEVELS[{{n}}] + LEVELS[{{n}} + 1]) / 2.0));
#end
  return q.x | (q.y << 4u) | (q.z << 8u) | (q.w << 12u);
}

// Pack a block of 64, and return the bits of its scale.
fn pack_block(row: u32, block: u32) -> u32 {
  let first = block * 64u;
  if first >= slice.columns { return 0u; }
  var sizes = vec4f();
  for (var n = 0u; n < 16u; n++) { sizes = max(sizes, abs(load_four(row, first + 4u * n, 0.0))); }
  let size = as_half(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
  let divisor = select(size, 1.0, size == 0.0);
  for (var n = 0u; n < 8u; n++) {
    let low = nearest_levels(load_four(row, first + 8u * n, 0.0) / divisor);
    let high = nearest_levels(load_four(row, first + 8u * n + 4u, 0.0) / divisor);
    packed[body_of(row) + block * 8u + n] = low | (high << 16u);
  }
  return half_bits(size);
}

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x * 128u >= slice.columns { return; }
  packed[tail_of(id.y) + id.x] = pack_block(id.y, 2u * id.x) | (pack_block(id.y, 2u * id.x + 1u) << 16u);
}
