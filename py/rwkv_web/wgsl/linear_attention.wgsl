// The recurrence of RWKV-5 and 6 and, with READOUT, the group norm and gate after it.
//   r, k, v, g, y, out: [tokens, heads × N]      w: that, or [heads × N]      u: [heads × N]
#include step
#include activations
#include head

var<workgroup> keys: array<vec4f, N>;  // for each key: r, k, the decay, r k u

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let run = table.entries[group.y];
  let own = assignment_of(group.x, thread, run.run_slot);
  var s = load_column(own.column);

  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
    let own_v = v(token, own.channel);
    if THREADS == N || thread < N {
      let i = own.first_channel + thread;
#if per_token.w
      let decay = safe_exp(-safe_exp(w(token, i)));
#else
      let decay = safe_exp(-safe_exp(w(i)));
#end
      let rk = vec2f(r(token, i), k(token, i));
      keys[thread] = vec4f(rk, decay, rk.x * rk.y * u(i));
    }
    workgroupBarrier();

    var part_y = 0.0;
    var bonus = 0.0;
#loop j in KEYS
    let key = keys[j * PARTS + own.part];
    part_y += key.x * s[j];
    s[j] = s[j] * key.z + key.y * own_v;
    bonus += key.w;
#end
    let own_y = gather_y(thread, part_y + bonus * own_v);

    if own.part == 0u {
#if READOUT
      var out = group_norm(own_y, own.channel);
#if has.g
      out *= g(token, own.channel);
#end
      set_out(token, own.channel, out);
#else
      set_y(token, own.channel, own_y);
#end
    }
  }

  store_column(own.column, &s);
}
