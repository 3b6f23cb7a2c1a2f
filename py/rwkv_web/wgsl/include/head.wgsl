// What the matrix recurrences share. A workgroup takes one head of one run. Thread i owns value
// i, and holds its column of S for the whole run.
const N = {{HEAD_SIZE}}u;
const HEADS = {{WIDTH}}u / N;

alias Column = array<f32, N>;

var<storage, read_write> memory: array<f32>;  // [slots, heads, key, value]
var<workgroup> all_y: array<f32, N>;

fn load_column(start: u32) -> Column {
  var s: Column;
#loop j in HEAD_SIZE
  s[j] = memory[start + j * N];
#end
  return s;
}

fn store_column(start: u32, s: ptr<function, Column>) {
#loop j in HEAD_SIZE
  memory[start + j * N] = (*s)[j];
#end
}

#if FUSED
// The group norm of thread i's y, once all_y is complete. Sums taken from y itself lose little to
// cancellation, and so one pass is enough.
fn group_norm(y: f32, channel: u32) -> f32 {
  var sums = vec2f();
  for (var j = 0u; j < N; j++) {
    let apart = y - all_y[j];
    sums += vec2f(apart, apart * apart);
  }
  let means = sums / f32(N);
  let variance = max(means.y - means.x * means.x, 0.0);
  return means.x * inverseSqrt(variance + {{epsilon}}) * weight(channel) + bias(channel);
}
#end
