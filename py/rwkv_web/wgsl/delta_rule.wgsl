// RWKV-7's recurrence and, when FUSED, the key control before it. With READOUT, that follows it.
//   r, w, k, v, a, g, v_first, nu, out: [tokens, heads × N]      k_k, k_a, bonus: [heads × N]
//   Alone, it reads r, w, a, kappa, k and v, and writes y.
#include step
#include head
#if FUSED
#include control
#end

var<workgroup> recalls: array<vec2f, N>;  // kappa, r key bonus
var<workgroup> updates: array<vec4f, N>;  // w, kappa a, key, r
#if PARTED
var<workgroup> parts_met: array<vec3f, THREADS>;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let run = table.entries[group.y];
  let own = owned_by(group.x, thread, run.run_slot);
  var s = load_column(own.column);

  for (var token = run.run_first; token < run.run_first + run.run_tokens; token++) {
#if FUSED
    let own_value = controlled_value(token, own.channel);
#else
    let own_value = v(token, own.channel);
#end
    if THREADS == N || thread < N {
      let i = own.first_channel + thread;
#if FUSED
      let key = controlled_key(token, i);
      let own_kappa = k(token, i) * k_k(i);
      recalls[thread] = vec2f(own_kappa, r(token, i) * key * bonus(i));
#else
      let key = k(token, i);
      let own_kappa = kappa(token, i);
      recalls[thread] = vec2f(own_kappa, 0.0);
#end
      updates[thread] = vec4f(w(token, i), own_kappa * a(token, i), key, r(token, i));
    }
    workgroupBarrier();

    var met = vec3f();  // S kappa, kappa², the bonus
#loop j in KEYS
    let recall = recalls[j * PARTS + own.part];
    met += vec3f(s[j] * recall.x, recall.x * recall.x, recall.y);
#end
#if PARTED
    parts_met[thread] = met;
    workgroupBarrier();
    met = vec3f();
#for part in PARTS
    met += parts_met[{{part}}u * VALUES + thread % VALUES];
#end
#end
#if FUSED
    // kappa enters twice, so dividing here by its squared length spares a barrier.
    let removed = met.x / max(met.y, 1e-24);
#else
    let removed = met.x;
#end

    var part_y = 0.0;
#loop j in KEYS
    let update = updates[j * PARTS + own.part];
    s[j] = s[j] * update.x - removed * update.y + own_value * update.z;
    part_y += s[j] * update.w;
#end
    let own_y = gather_y(thread, part_y);

    if own.part == 0u {
#if READOUT
      let out = group_norm(own_y, own.channel) + met.z * own_value;
      set_out(token, own.channel, out * g(token, own.channel));
#else
      set_y(token, own.channel, own_y);
#end
    }
  }

  store_column(own.column, &s);
}
