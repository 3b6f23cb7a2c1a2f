// Writes a merged slice of a matrix as f32.
#include encoding

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  for (var column = id.x * 128u; column < min(id.x * 128u + 128u, slice.columns); column += 4u) {
    let bits = bitcast<vec4u>(load_four(id.y, column, 0.0));
    for (var n = 0u; n < 4u; n++) { packed[body_of(id.y) + column + n] = bits[n]; }
  }
}
