// A team is the neighbouring threads, its lanes, that share some rows. Its size comes from the
// table, so one pipeline serves rows of any length: a power of two from 8 to THREADS.
const THREADS = {{THREADS}}u;
const QUADS = {{QUADS}}u;
const TOKENS = {{TOKENS}}u;
const SUMS = QUADS * TOKENS;

struct Team { lanes: u32, lane: u32, first_quad: u32 }

fn team_of(segment: Segment, group: u32, thread: u32) -> Team {
  let in_segment = (group - segment.first_group) * THREADS + thread;
#if SHARED
  let team = in_segment >> firstTrailingBit(segment.lanes);
  return Team(segment.lanes, thread & (segment.lanes - 1u), team * QUADS);
#else
  return Team(1u, 0u, in_segment * QUADS);
#end
}

// The shared memory of gather_sums.wgsl.
#if SUBGROUPS
var<workgroup> parts: array<array<vec4f, THREADS>, SUMS>;
var<workgroup> leaders: array<atomic<u32>, (THREADS + 31u) / 32u>;
#else
#if SHARED
// Only so many sums are shared at a time, because Safari and Firefox clear shared memory slowly.
const AT_ONCE = {{AT_ONCE}}u;
var<workgroup> parts: array<vec4f, AT_ONCE * THREADS>;
var<workgroup> eights: array<vec4f, SUMS * THREADS / 8u>;
#end
#end
