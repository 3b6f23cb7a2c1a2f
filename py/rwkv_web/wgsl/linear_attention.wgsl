// The recurrence of RWKV-5 and 6 and, when FUSED, the group norm and gate after it.
//   r, k, v, g, y, out: [tokens, heads × N]      w: that, or [heads × N]      u: [heads × N]
#include step
#include activations
#include head

var<workgroup> keys: array<vec4f, N>;  // r, k, the decay, r k u

@compute @workgroup_size(N)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) i: u32) {
  let run = table.entries[group.y];
  let channel = group.x * N + i;
  let column = (run.run_slot * HEADS + group.x) * N * N + i;
  var s = load_column(column);

  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
#if varies.w
    let decay = safe_exp(-safe_exp(w(token, channel)));
#else
    let decay = safe_exp(-safe_exp(w(channel)));
#end
    let rk = vec2f(r(token, channel), k(token, channel));
    keys[i] = vec4f(rk, decay, rk.x * rk.y * u(channel));
    workgroupBarrier();

    let own_v = v(token, channel);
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
#if has.g
    out *= g(token, channel);
#end
    set_out(token, channel, out);
#else
    set_y(token, channel, own_y);
#end
  }

  store_column(column, &s);
}
