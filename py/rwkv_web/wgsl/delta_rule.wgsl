// RWKV-7's recurrence and, when FUSED, the key control before it and the readout after it.
//   r, w, k, v, a, g, v_first, nu, out: [tokens, heads × N]      k_k, k_a, bonus: [heads × N]
//   Alone, it reads r, w, a, kappa, k and v, and writes y.
#include step
#include head
#if FUSED
#include control
#end

var<workgroup> recalls: array<vec2f, N>;  // kappa, r key bonus
var<workgroup> updates: array<vec4f, N>;  // w, kappa a, key, r

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * HEADS + group.x) * N * N + i;
  var s = load_column(column);

  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
#if FUSED
    let own_value = controlled_value(token, channel);
    let own_key = controlled_key(token, channel);
    let own_kappa = k(token, channel) * k_k(channel);
    recalls[i] = vec2f(own_kappa, r(token, channel) * own_key * bonus(channel));
#else
    let own_value = v(token, channel);
    let own_key = k(token, channel);
    let own_kappa = kappa(token, channel);
    recalls[i] = vec2f(own_kappa, 0.0);
#end
    updates[i] = vec4f(w(token, channel), own_kappa * a(token, channel), own_key, r(token, channel));
    workgroupBarrier();

    var removed = 0.0;
    var squares = 0.0;
    var own_bonus = 0.0;
#loop j in HEAD_SIZE
    let recall = recalls[j];
    removed += s[j] * recall.x;
    squares += recall.x * recall.x;
    own_bonus += recall.y;
#end
#if FUSED
    // kappa enters twice, so dividing here by its squared length spares a barrier.
    removed /= max(squares, 1e-24);
#end

    var own_y = 0.0;
#loop j in HEAD_SIZE
    let update = updates[j];
    s[j] = s[j] * update.x - removed * update.y + own_value * update.z;
    own_y += s[j] * update.w;
#end
    all_y[i] = own_y;
    workgroupBarrier();

#if FUSED
    let out = group_norm(own_y, channel) + own_bonus * own_value;
    set_out(token, channel, out * g(token, channel));
#else
    set_y(token, channel, own_y);
#end
  }

  store_column(column, &s);
}
