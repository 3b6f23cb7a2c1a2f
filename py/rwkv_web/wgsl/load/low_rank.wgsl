// work += scale × up · down, for a slice of a matrix's rows. A thread per four columns.
struct Factors { rank: u32, stride: u32, scale: f32 }

var<uniform> factors: Factors;
var<storage, read> up: array<f32>;            // [rows, rank]
var<storage, read> down: array<vec4f>;        // [rank, stride]
var<storage, read_write> work: array<vec4f>;  // [rows, stride]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= factors.stride { return; }
  var sum = vec4f();
  for (var n = 0u; n < factors.rank; n++) {
    sum += up[id.y * factors.rank + n] * down[n * factors.stride + id.x];
  }
  work[id.y * factors.stride + id.x] += factors.scale * sum;
}
