// The layer norm's derivative. A workgroup per token. With `places`, d_h has rows for only some
// tokens, and a token's place is its row there, or −1.
//   x, d_h, d_x: [tokens, WIDTH]      places: [tokens, 1]      weight: [WIDTH]
const WIDTH = {{WIDTH}}u;
#include moments

fn bias(i: u32) -> f32 { return 0.0; }  // for moments.wgsl; it changes no gradient

// The gradient of x at zero mean and unit variance.
fn d_unit(token: u32, i: u32) -> f32 {
#if has.places
  let place = places(token, 0u);
  return select(0.0, d_h(u32(max(place, 0.0)), i) * weight(i), place >= 0.0);
#else
  return d_h(token, i) * weight(i);
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.y;
  let statistics = moments(thread, vec2u(token));
  let mean = statistics.mean.x;
  let scale = statistics.scale.x;
  var sums = vec2f();
  for (var i = thread; i < WIDTH; i += THREADS) {
    sums += d_unit(token, i) * vec2f(1.0, (x(token, i) - mean) * scale);
  }
  let means = workgroup_mean(thread, sums);
  for (var i = thread; i < WIDTH; i += THREADS) {
    set_d_x(token, i, (d_unit(token, i) - means.x - means.y * (x(token, i) - mean) * scale) * scale);
  }
}
