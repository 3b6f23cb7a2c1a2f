// Writes a merged slice of a matrix as f16.
#include encoding

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  for (var column = id.x * 128u; column < min(id.x * 128u + 128u, slice.columns); column += 4u) {
    let x = load_four(id.y, column, 0.0);
    let at = body_of(id.y) + column / 2u;
    packed[at] = half_bits(x.x) | (half_bits(x.y) << 16u);
    packed[at + 1u] = half_bits(x.z) | (half_bits(x.w) << 16u);
  }
}
