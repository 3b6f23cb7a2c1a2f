// The recurrence of RWKV-5 and 6 and, when FUSED, the group norm and gate after it.
//   r, k, v, g, y, mixed: [rows, heads × N]      w: that, or [heads × N]      u: [heads × N]
#include step
#include activations
#include head

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * {{HEADS}}u + group.x) * N * N + i;
  var s = load_column(column);

  for (var row = run.run_first; row < run.run_first + run.run_rows; row++) {
    all_r[i] = r(row, channel);
    all_k[i] = k(row, channel);
#if FIXED_DECAY
    all_w[i] = safe_exp(-safe_exp(w(channel)));
#else
    all_w[i] = safe_exp(-safe_exp(w(row, channel)));
#end
    all_bonus[i] = all_r[i] * all_k[i] * u(channel);
    workgroupBarrier();

    let own_v = v(row, channel);
    var sums = vec4f();
#loop j in QUADS
    sums += four_r(j) * s[j] + four_bonus(j) * own_v;
    s[j] = s[j] * four_w(j) + four_k(j) * own_v;
#end
    let own_y = dot(sums, vec4f(1.0));
    all_y[i] = own_y;
    workgroupBarrier();

#if FUSED
    var out = group_norm(own_y, channel);
#if GATED
    out *= g(row, channel);
#end
    set_mixed(row, channel, out);
#else
    set_y(row, channel, own_y);
#end
  }

  store_column(column, &s);
}
