var<workgroup> all_y: array<f32, N>;

// The group norm of one y of a head, once all_y is complete. Sums taken from y itself lose little
// to cancellation, and so one pass is enough.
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
