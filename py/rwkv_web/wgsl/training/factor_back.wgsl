// The gradient of a matrix in training: d_matrix += d_outᵀ x. A thread per weight.
//   d_out: [tokens, rows]      x: [tokens, WIDTH]
#include step

var<storage, read_write> d_matrix: array<f32>;  // [rows, WIDTH]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WEIGHTS}}u { return; }
  var sum = 0.0;
  for (var token = 0u; token < table.counts.x; token++) {
    sum += d_out(token, id.x / {{WIDTH}}u) * x(token, id.x % {{WIDTH}}u);
  }
  d_matrix[id.x] += sum;
}
