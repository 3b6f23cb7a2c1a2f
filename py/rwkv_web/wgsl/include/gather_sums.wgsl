  // Add each sum across its lanes, and finish it.
#if SHARED
#for q in QUADS
#for t in TOKENS
#if SUBGROUPS
  parts[{{q}}u * TOKENS + {{t}}u][thread] = subgroupAdd(sum{{q}}_{{t}});
#else
  parts[{{q}}u * TOKENS + {{t}}u][thread] = sum{{q}}_{{t}};
#end
#end
#end
#if SUBGROUPS
  // Here LANES is THREADS. Which threads form a subgroup is not defined, so one of each says so.
  if subgroupMin(thread) == thread { atomicOr(&leaders[thread / 32u], 1u << (thread % 32u)); }
  workgroupBarrier();
  for (var n = lane; n < SUMS; n += LANES) {
    var total = vec4f();
    for (var word = 0u; word < (THREADS + 31u) / 32u; word++) {
      for (var bits = atomicLoad(&leaders[word]); bits != 0u; bits &= bits - 1u) {
        total += parts[n][word * 32u + firstTrailingBit(bits)];
      }
    }
    finish(segment, first_token + n % TOKENS, first_quad + n / TOKENS, total);
  }
#else
  workgroupBarrier();
  for (var reach = LANES / 2u; reach > 0u; reach /= 2u) {
    if lane < reach {
      for (var n = 0u; n < SUMS; n++) { parts[n][thread] += parts[n][thread + reach]; }
    }
    workgroupBarrier();
  }
  for (var n = lane; n < SUMS; n += LANES) {
    finish(segment, first_token + n % TOKENS, first_quad + n / TOKENS, parts[n][thread - lane]);
  }
#end
#else
  var totals = array(
#for q in QUADS
#for t in TOKENS
    sum{{q}}_{{t}},
#end
#end
  );
  for (var n = 0u; n < SUMS; n++) {
    finish(segment, first_token + n % TOKENS, first_quad + n / TOKENS, totals[n]);
  }
#end
