// Group norm, bonus and gate on their own, for a layer with a hook before them. A thread per
// channel.
//   y, g, r, k, v, out: [tokens, WIDTH]      weight, bias, bonus: [WIDTH]
const N = {{HEAD_SIZE}}u;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  let token = id.y;
  if channel >= {{WIDTH}}u { return; }
  let head = channel / N * N;
  var sum = 0.0;
  for (var j = head; j < head + N; j++) { sum += y(token, j); }
  let mean = sum / f32(N);
  var squares = 0.0;
  for (var j = head; j < head + N; j++) { squares += (y(token, j) - mean) * (y(token, j) - mean); }
  let scale = inverseSqrt(squares / f32(N) + {{epsilon}});
  var out = (y(token, channel) - mean) * scale * weight(channel) + bias(channel);
#if has.bonus
  var met = 0.0;
  for (var j = head; j < head + N; j++) { met += r(token, j) * k(token, j) * bonus(j); }
  out += met * v(token, channel);
#end
#if has.g
  out *= g(token, channel);
#end
  set_out(token, channel, out);
}
