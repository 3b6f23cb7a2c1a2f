// The recurrence of RWKV-5 and 6 for a prompt. Its operands are those of linear_attention.wgsl, but
// it always writes y, and leaves the readout to another dispatch.
#include activations
#include staging

var<workgroup> keys: array<vec4f, STAGED * N>;  // for each token and key: r, k, the decay, r k u

// Loads `count` tokens into shared memory. `first_value` is the channel that the slice starts at.
fn stage(first_token: u32, count: u32, first_channel: u32, first_value: u32, thread: u32) {
  for (var n = thread; n < count * N; n += THREADS) {
    let token = first_token + n / N;
    let i = first_channel + n % N;
#if per_token.w
    let decay = safe_exp(-safe_exp(w(token, i)));
#else
    let decay = safe_exp(-safe_exp(w(i)));
#end
    let rk = vec2f(r(token, i), k(token, i));
    keys[n] = vec4f(rk, decay, rk.x * rk.y * u(i));
  }
  for (var n = thread; n < count * VALUES; n += THREADS) {
    values[n] = v(first_token + n / VALUES, first_value + n % VALUES);
  }
  workgroupBarrier();
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let run = table.entries[group.y];
  let end = run.run_first + run.run_tokens;
  let own = assignment_of(group.x, thread, run.run_slot);
  var s = load_column(own.column);

  for (var first = run.run_first; first < end; first += STAGED) {
    let count = min(STAGED, end - first);
    stage(first, count, own.first_channel, group.x * VALUES, thread);

    for (var t = 0u; t < count; t++) {
      let own_v = values[t * VALUES + thread % VALUES];
      var part_y = 0.0;
      var bonus = 0.0;
#loop j in KEYS
      let key = keys[t * N + j * PARTS + own.part];
      part_y += key.x * s[j];
      s[j] = s[j] * key.z + key.y * own_v;
      bonus += key.w;
#end
      let sums = add_parts(first + t, thread, vec2f(part_y, bonus));
      if own.part == 0u { set_y(first + t, own.channel, sums.x + sums.y * own_v); }
    }
    workgroupBarrier();
  }

  store_column(own.column, &s);
}
