// Rows of 16-bit weights -> strips of 32 rows, column after column. A thread turns 8 rows of two
// columns.
struct Strips { start: u32, columns: u32 }  // start: in `strips`

var<uniform> place: Strips;
var<storage, read> rows: array<u32>;             // [rows, columns / 2]
var<storage, read_write> strips: array<vec4u>;   // [rows / 32, columns, 4]

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let pairs = place.columns / 2u;
  if id.x >= pairs { return; }
  var even = vec4u();
  var odd = vec4u();
#for n in 4
  even[{{n}}] = rows[(8u * id.y + 2u * {{n}}u) * pairs + id.x];
  odd[{{n}}] = rows[(8u * id.y + 2u * {{n}}u + 1u) * pairs + id.x];
#end
  let at = place.start + (id.y / 4u * place.columns + 2u * id.x) * 4u + id.y % 4u;
  strips[at] = (even & vec4u(0xffffu)) | (odd << vec4u(16u));
  strips[at + 4u] = (even >> vec4u(16u)) | (odd & vec4u(0xffff0000u));
}
