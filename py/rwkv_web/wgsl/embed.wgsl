// out = table[token], for the tokens whose rows are in this buffer. A workgroup per token.
//   out: [tokens, WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include weights

struct TableSegment { place: Place, first_row: u32, scale: f32 }

var<uniform> segment: TableSegment;
var<storage, read> last_drafts: array<u32>;  // [slots]

@compute @workgroup_size(64)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let entry = table.entries[group.y];
  let id = select(entry.id, last_drafts[entry.slot], entry.id == {{DRAFTED}}u);
  let index = id - segment.first_row;  // for a lower id this wraps round, and is too large
  if index >= segment.place.rows { return; }
#for format in FORMATS
  for (var i = thread; i * {{format.span}}u < WIDTH; i += 64u) {
    var values = decode_{{format.name}}(row_of(segment.place, index), i);
    for (var n = 0u; n < {{format.span}}u; n++) {
      let column = i * {{format.span}}u + n;
      if column < WIDTH { set_out(group.y, column, segment.scale * values[n / 4u][n % 4u]); }
    }
  }
#end
}
