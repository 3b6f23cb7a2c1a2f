// RWKV-7's recurrence. When FUSED it does the key control too, and with READOUT the readout.
//   r, w, k, v, a, g, v_first, nu, out: [tokens, heads × N]      k_k, k_a, bonus: [heads × N]
//   Alone, it reads r, w, a, kappa, k and v, and writes y.
#include step
#include head
#if FUSED
#include control
#end

// For each key of the current token:
var<workgroup> recalls: array<vec2f, N>;  // kappa, r key bonus
var<workgroup> updates: array<vec4f, N>;  // w, kappa a, key, r
#if PARTED
var<workgroup> part_sums: array<vec3f, THREADS>;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let run = table.entries[group.y];
  let own = assignment_of(group.x, thread, run.run_slot);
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

    var sums = vec3f();  // over the keys: kappa · S, kappa², and the bonus's weight
#loop j in KEYS
    let recall = recalls[j * PARTS + own.part];
    sums += vec3f(s[j] * recall.x, recall.x * recall.x, recall.y);
#end
#if PARTED
    part_sums[thread] = sums;
    workgroupBarrier();
    sums = vec3f();
#for part in PARTS
    sums += part_sums[{{part}}u * VALUES + thread % VALUES];
#end
#end
#if FUSED
    // kappa enters twice, so dividing by its squared length here normalises it, with no barrier.
    let removed = sums.x / max(sums.y, {{min_length}} * {{min_length}});
#else
    let removed = sums.x;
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
      let out = group_norm(own_y, own.channel) + sums.z * own_value;
      set_out(token, own.channel, out * g(token, own.channel));
#else
      set_y(token, own.channel, own_y);
#end
    }
  }

  store_column(own.column, &s);
}
