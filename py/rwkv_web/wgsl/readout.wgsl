// Group norm, bonus and gate on their own, for a layer with a hook before them. A thread per
// channel.
//   y, g, r, key, value, mixed: [rows, WIDTH]      weight, bias, r_k: [WIDTH]
const N = {{HEAD_SIZE}}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  let row = id.y;
  if channel >= {{WIDTH}}u { return; }
  let head = channel / N * N;
  var sum = 0.0;
  for (var j = head; j < head + N; j++) { sum += y(row, j); }
  let mean = sum / f32(N);
  var squares = 0.0;
  for (var j = head; j < head + N; j++) { squares += (y(row, j) - mean) * (y(row, j) - mean); }
  let scale = inverseSqrt(squares / f32(N) + {{EPSILON}});
  var out = (y(row, channel) - mean) * scale * weight(channel) + bias(channel);
#if BONUS
  var bonus = 0.0;
  for (var j = head; j < head + N; j++) { bonus += r(row, j) * key(row, j) * r_k(j); }
  out += bonus * value(row, channel);
#end
#if GATED
  out *= g(row, channel);
#end
  set_mixed(row, channel, out);
}
