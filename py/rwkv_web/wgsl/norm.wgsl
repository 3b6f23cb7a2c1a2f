// out = LN(x). A workgroup per row.
//   x, out: [rows, WIDTH]      weight, bias: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include step
#include moments

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
#if SELECT
  let rows = vec2u(table.entries[group.y].output);
#else
  let rows = vec2u(group.y);
#end
  let of_rows = moments(thread, rows);
  for (var i = thread; i < WIDTH; i += THREADS) {
    set_out(group.y, i, normalised(rows, i, of_rows).x);
  }
}
