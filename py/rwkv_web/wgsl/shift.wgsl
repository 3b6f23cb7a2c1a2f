// Layer norm and token shift. A workgroup per row, which normalises the row before it as well.
// The first row of a run normalises the last instead, so it alone reads and writes the state.
//   x, each mix, h, d: [rows, WIDTH]      weight, bias, each share: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include moments

var<storage, read_write> memory: array<f32>;  // [slots, WIDTH]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = group.y;
  let entry = table.entries[row];
  let rows = vec2u(row, entry.other);
  let of_rows = moments(thread, rows);
  for (var i = thread; i < WIDTH; i += THREADS) {
    let both = normalised(rows, i, of_rows);
    let h = both.x;
    var d = both.y - h;
    if entry.opens == 1u {
      d = memory[entry.slot * WIDTH + i] - h;
      memory[entry.slot * WIDTH + i] = both.y;
    }
#for mix in MIXES
    set_{{mix}}(row, i, h + share_{{mix}}(i) * d);
#end
#for kept in KEEP
    set_{{kept}}(row, i, {{kept}});
#end
  }
}
