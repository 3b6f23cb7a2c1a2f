// Group norm, bonus and gate, where the recurrence's kernel does not do them. A workgroup takes one
// head of one token. After a recurrence in slices, y lies in out's place, and k and v still need
// the key control: `has.k_a` tells.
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
  let key_value = vec2f(controlled_key(token, channel), controlled_value(token, channel));
#else
  let key_value = vec2f(k(token, channel), v(token, channel));
#end
  bonuses[thread] = r(token, channel) * key_value.x * bonus(channel);
#end
  workgroupBarrier();

  var out = group_norm(all_y[thread], channel);
#if has.bonus
  var bonus_weight = 0.0;
  for (var j = 0u; j < N; j++) { bonus_weight += bonuses[j]; }
  out += bonus_weight * key_value.y;
#end
#if has.g
  out *= g(token, channel);
#end
  set_out(token, channel, out);
}
