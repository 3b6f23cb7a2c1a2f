// RWKV-7's recurrence and, when FUSED, the key control before it and the readout after it.
//   r, w, k, v, a, g, v_first, v_gate, mixed: [rows, heads × N]      k_k, k_a, r_k: [heads × N]
//   Alone, it reads r, w, a, kappa, key and value, and writes y.
#include step
#include head
#if FUSED
#include control
#end

var<workgroup> recalls: array<vec2f, N>;  // kappa, r key r_k
var<workgroup> updates: array<vec4f, N>;  // w, kappa a, key, r

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * {{HEADS}}u + group.x) * N * N + i;
  var s = load_column(column);

  for (var row = run.run_first; row < run.run_first + run.run_rows; row++) {
#if FUSED
    let own_value = controlled_value(row, channel);
    let own_key = controlled_key(row, channel);
    let own_kappa = k(row, channel) * k_k(channel);
    recalls[i] = vec2f(own_kappa, r(row, channel) * own_key * r_k(channel));
#else
    let own_value = value(row, channel);
    let own_key = key(row, channel);
    let own_kappa = kappa(row, channel);
    recalls[i] = vec2f(own_kappa, 0.0);
#end
    updates[i] = vec4f(w(row, channel), own_kappa * a(row, channel), own_key, r(row, channel));
    workgroupBarrier();

    var removed = 0.0;
    var squares = 0.0;
    var bonus = 0.0;
#loop j in HEAD_SIZE
    let recall = recalls[j];
    removed += s[j] * recall.x;
    squares += recall.x * recall.x;
    bonus += recall.y;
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
    let out = group_norm(own_y, channel) + bonus * own_value;
    set_mixed(row, channel, out * g(row, channel));
#else
    set_y(row, channel, own_y);
#end
  }

  store_column(column, &s);
}
