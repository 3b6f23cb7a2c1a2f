// The group norm of a head. The including kernel fills all_y, and then waits at a barrier.
var<workgroup> all_y: array<f32, N>;

// One channel's result. Differences from y itself lose little to cancellation, and so the mean and
// the variance need only one pass.
fn group_norm(y: f32, channel: u32) -> f32 {
  var sums = vec2f();
  for (var j = 0u; j < N; j++) {
    let difference = y - all_y[j];
    sums += vec2f(difference, difference * difference);
  }
  let means = sums / f32(N);
  let variance = max(means.y - means.x * means.x, 0.0);
  return means.x * inverseSqrt(variance + {{epsilon}}) * weight(channel) + bias(channel);
}
