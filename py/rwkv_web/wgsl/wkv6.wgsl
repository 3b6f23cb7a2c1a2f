// The recurrence of RWKV-5 and 6 and, when FUSED, the group norm and gate after it.
//   r, k, v, g, y, mixed: [rows, heads × N]      w: that, or [heads × N]      u: [heads × N]
#include step
#include activations
#include head

var<workgroup> keys: array<vec4f, N>;  // r, k, the decay, r k u

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * {{HEADS}}u + group.x) * N * N + i;
  var s = load_column(column);

  for (var row = run.run_first; row < run.run_first + run.run_rows; row++) {
#if FIXED_DECAY
    let decay = safe_exp(-safe_exp(w(channel)));
#else
    let decay = safe_exp(-safe_exp(w(row, channel)));
#end
    let rk = vec2f(r(row, channel), k(row, channel));
    keys[i] = vec4f(rk, decay, rk.x * rk.y * u(channel));
    workgroupBarrier();

    let own_v = v(row, channel);
    var own_y = 0.0;
    var bonus = 0.0;
#loop j in HEAD_SIZE
    let of_key = keys[j];
    own_y += of_key.x * s[j];
    s[j] = s[j] * of_key.z + of_key.y * own_v;
    bonus += of_key.w;
#end
    own_y += bonus * own_v;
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
