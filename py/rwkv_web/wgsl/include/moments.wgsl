// The layer norm's statistics of x, for two tokens at once, by a workgroup of SIDE² threads.
const SIDE = {{SIDE}}u;
const THREADS = SIDE * SIDE;

var<workgroup> parts: array<vec2f, THREADS>;
var<workgroup> sides: array<vec2f, SIDE>;

// The sum of every thread's part, over WIDTH.
fn workgroup_mean(thread: u32, part: vec2f) -> vec2f {
  parts[thread] = part;
  workgroupBarrier();
  if thread < SIDE {
    var side = vec2f();
    for (var n = 0u; n < SIDE; n++) { side += parts[n * SIDE + thread]; }
    sides[thread] = side;
  }
  workgroupBarrier();
  var sum = vec2f();
  for (var n = 0u; n < SIDE; n++) { sum += sides[n]; }
  return sum / f32(WIDTH);
}

struct Moments { mean: vec2f, scale: vec2f }  // the scale is 1 / the standard deviation

fn moments(thread: u32, tokens: vec2u) -> Moments {
  var sum = vec2f();
  for (var i = thread; i < WIDTH; i += THREADS) { sum += vec2f(x(tokens.x, i), x(tokens.y, i)); }
  let mean = workgroup_mean(thread, sum);
  var squares = vec2f();
  for (var i = thread; i < WIDTH; i += THREADS) {
    let centred = vec2f(x(tokens.x, i), x(tokens.y, i)) - mean;
    squares += centred * centred;
  }
  return Moments(mean, inverseSqrt(workgroup_mean(thread, squares) + {{epsilon}}));
}

fn normalised(tokens: vec2u, i: u32, statistics: Moments) -> vec2f {
  let centred = vec2f(x(tokens.x, i), x(tokens.y, i)) - statistics.mean;
  return centred * statistics.scale * weight(i) + bias(i);
}
