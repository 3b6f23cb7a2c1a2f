// Group norm, bonus and gate on their own: after a hook, or after a recurrence in slices, which
// leaves y in out's place and k and v uncontrolled. A workgroup takes one head of one token.
//   y, g, r, k, v, out: [tokens, WIDTH]      weight, bias, bonus: [WIDTH]
const N = {{HEAD_SIZE}}u;
#include group_norm
#if has.k_a
#include control
#end

var<workgroup> bonuses: array<f32, N>;

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let channel = group.x * N + thread;
  let token = group.y;
  all_y[thread] = y(token, channel);
#if has.bonus
#if has.k_a
  let pair = vec2f(controlled_key(token, channel), controlled_value(token, channel));
#else
  let pair = vec2f(k(token, channel), v(token, channel));
#end
  bonuses[thread] = r(token, channel) * pair.x * bonus(channel);
#end
  workgroupBarrier();

  var out = group_norm(all_y[thread], channel);
#if has.bonus
  var met = 0.0;
  for (var j = 0u; j < N; j++) { met += bonuses[j]; }
  out += met * pair.y;
#end
#if has.g
  out *= g(token, channel);
#end
  set_out(token, channel, out);
}
