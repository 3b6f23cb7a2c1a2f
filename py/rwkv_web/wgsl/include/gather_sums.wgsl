  // The end of a matrix kernel's `main`: adds each of `sums`, [TOKENS, QUADS], across the team,
  // and passes it to `finish`.
#if SUBGROUPS
  // The team is the workgroup. Which threads form a subgroup is not defined, so the lowest of
  // each sets its bit in `leaders`. Those are cleared first, which wgpu's native build does not do.
  if thread % 32u == 0u { atomicStore(&leaders[thread / 32u], 0u); }
#for n in SUMS
  parts[{{n}}][thread] = subgroupAdd(sums[{{n}}]);
#end
  workgroupBarrier();
  if subgroupMin(thread) == thread { atomicOr(&leaders[thread / 32u], 1u << (thread % 32u)); }
  workgroupBarrier();
#else
#if SHARED
  // First add each eight neighbours. Each thread starts at another one, to avoid bank conflicts.
#for round in ROUNDS
#for n in AT_ONCE
  parts[{{n}}u * THREADS + thread] = sums[{{round}}u * AT_ONCE + {{n}}u];
#end
  workgroupBarrier();
  if thread < AT_ONCE * THREADS / 8u {
    var eight = vec4f();
    for (var j = 0u; j < 8u; j++) { eight += parts[8u * thread + (thread + j) % 8u]; }
    eights[{{round}}u * AT_ONCE * THREADS / 8u + thread] = eight;
  }
  workgroupBarrier();
#end
#end
#end
  for (var n = team.lane; n < SUMS; n += team.lanes) {
    var total = vec4f();
#if SUBGROUPS
    for (var word = 0u; word < (THREADS + 31u) / 32u; word++) {
      for (var bits = atomicLoad(&leaders[word]); bits != 0u; bits &= bits - 1u) {
        total += parts[n][word * 32u + firstTrailingBit(bits)];
      }
    }
#else
#if SHARED
    let first = (n * THREADS + thread - team.lane) / 8u;
    for (var j = 0u; j < team.lanes / 8u; j++) { total += eights[first + j]; }
#else
    total = sums[n];
#end
#end
    finish(segment, first_token + n / QUADS, team.first_quad + n % QUADS, total);
  }
