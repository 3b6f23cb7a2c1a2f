// out = x · M, with each token's own M. A thread per output.
//   x, out: [tokens, SIZE]      m: [tokens, SIZE × SIZE]
const SIZE = {{WIDTH}}u;

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= SIZE { return; }
  var sum = 0.0;
  for (var j = 0u; j < SIZE; j++) { sum += x(id.y, j) * m(id.y, j * SIZE + id.x); }
  set_out(id.y, id.x, sum);
}
