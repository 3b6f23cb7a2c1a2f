// RWKV-7's recurrence and, when FUSED, the key control before it and the readout after it.
//   r, w, k, v, a, g, v_first, v_gate, mixed: [rows, heads × N]      k_k, k_a, r_k: [heads × N]
//   Alone, it reads r, w, a, kappa, key and value, and writes y.
#include step
#include head
#if FUSED
#include control
#end

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * {{HEADS}}u + group.x) * N * N + i;
  var s = load_column(column);

  for (var row = run.run_first; row < run.run_first + run.run_rows; row++) {
    all_r[i] = r(row, channel);
    all_w[i] = w(row, channel);
#if FUSED
    let own_value = controlled_value(row, channel);
    all_key[i] = controlled_key(row, channel);
    all_kappa[i] = k(row, channel) * k_k(channel);
    all_bonus[i] = all_r[i] * all_key[i] * r_k(channel);
#else
    let own_value = value(row, channel);
    all_key[i] = key(row, channel);
    all_kappa[i] = kappa(row, channel);
#end
    all_rate[i] = all_kappa[i] * a(row, channel);
    workgroupBarrier();

    var recalled = vec4f();
    var squares = vec4f();
    var bonus = vec4f();
#loop j in QUADS
    let kappas = four_kappa(j);
    recalled += s[j] * kappas;
    squares += kappas * kappas;
    bonus += four_bonus(j);
#end
    var removed = dot(recalled, vec4f(1.0));
#if FUSED
    // kappa enters twice, so dividing here by its squared length spares a barrier.
    removed /= max(dot(squares, vec4f(1.0)), 1e-24);
#end

    var sums = vec4f();
#loop j in QUADS
    s[j] = s[j] * four_w(j) - removed * four_rate(j) + own_value * four_key(j);
    sums += s[j] * four_r(j);
#end
    let own_y = dot(sums, vec4f(1.0));
    all_y[i] = own_y;
    workgroupBarrier();

#if FUSED
    let out = group_norm(own_y, channel) + dot(bonus, vec4f(1.0)) * own_value;
    set_mixed(row, channel, out * g(row, channel));
#else
    set_y(row, channel, own_y);
#end
  }

  store_column(column, &s);
}
