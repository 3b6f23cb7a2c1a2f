// RWKV-7's recurrence for a prompt. Its operands are those of delta_rule.wgsl, but it always writes
// y, and leaves the readout to another dispatch. When FUSED it does the key control as it stages.
#include staging
#if FUSED
#include control
#end

// For each staged token and key:
var<workgroup> kappas: array<f32, STAGED * N>;
var<workgroup> updates: array<vec4f, STAGED * N>;  // w, kappa a, key, r
#if FUSED
// For each staged token, 1 / |kappa|². kappa enters twice, so this normalises it.
var<workgroup> kappa_scales: array<f32, STAGED>;
#end

// Loads `count` tokens into shared memory. `first_value` is the channel that the slice starts at.
fn stage(first_token: u32, count: u32, first_channel: u32, first_value: u32, thread: u32) {
  for (var n = thread; n < count * N; n += THREADS) {
    let token = first_token + n / N;
    let i = first_channel + n % N;
#if FUSED
    let key = controlled_key(token, i);
    let own_kappa = k(token, i) * k_k(i);
#else
    let key = k(token, i);
    let own_kappa = kappa(token, i);
#end
    kappas[n] = own_kappa;
    updates[n] = vec4f(w(token, i), own_kappa * a(token, i), key, r(token, i));
  }
  for (var n = thread; n < count * VALUES; n += THREADS) {
#if FUSED
    values[n] = controlled_value(first_token + n / VALUES, first_value + n % VALUES);
#else
    values[n] = v(first_token + n / VALUES, first_value + n % VALUES);
#end
  }
  workgroupBarrier();
#if FUSED
  for (var t = thread; t < count; t += THREADS) {
    var squares = 0.0;
    for (var j = 0u; j < N; j++) { squares += kappas[t * N + j] * kappas[t * N + j]; }
    kappa_scales[t] = 1.0 / max(squares, {{min_length}} * {{min_length}});
  }
  workgroupBarrier();
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let run = table.entries[group.y];
  let end = run.run_first + run.run_tokens;
  let own = assignment_of(group.x, thread, run.run_slot);
  var s = load_column(own.column);
  // A token's y is added up with the next token's kappa · S, so that the two share a barrier.
  var part_y = 0.0;

  for (var first = run.run_first; first < end; first += STAGED) {
    let count = min(STAGED, end - first);
    stage(first, count, own.first_channel, group.x * VALUES, thread);

    for (var t = 0u; t < count; t++) {
      let token = first + t;
      let first_key = t * N + own.part;
      var part_recalled = 0.0;
#loop j in KEYS
      part_recalled += s[j] * kappas[first_key + j * PARTS];
#end
      let sums = add_parts(token, thread, vec2f(part_recalled, part_y));
      if own.part == 0u && token > run.run_first { set_y(token - 1u, own.channel, sums.y); }
#if FUSED
      let removed = sums.x * kappa_scales[t];
#else
      let removed = sums.x;
#end

      let own_value = values[t * VALUES + thread % VALUES];
      part_y = 0.0;
#loop j in KEYS
      let update = updates[first_key + j * PARTS];
      s[j] = s[j] * update.x - removed * update.y + own_value * update.z;
      part_y += s[j] * update.w;
#end
    }
    workgroupBarrier();
  }

  let last_y = add_parts(end, thread, vec2f(0.0, part_y)).y;
  if own.part == 0u { set_y(end - 1u, own.channel, last_y); }
  store_column(own.column, &s);
}
