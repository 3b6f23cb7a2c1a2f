// What the matrix recurrences share. A workgroup takes one head of one run, or a slice of that
// head's values. PARTS threads own each value, and hold its column of S for the whole run: each
// has every PARTS-th key.
const N = {{HEAD_SIZE}}u;
const HEADS = {{WIDTH}}u / N;
const PARTS = {{PARTS}}u;
const SLICES = {{SLICES}}u;
const VALUES = N / SLICES;
const THREADS = VALUES * PARTS;  // at least N

alias Column = array<f32, {{KEYS}}>;

// What one thread works on.
struct Assignment {
  first_channel: u32,  // of the head
  channel: u32,        // of its value
  part: u32,           // it has the keys part, part + PARTS, …
  column: u32,         // where it starts in S
}

var<storage, read_write> S: array<f32>;  // [slots, heads, key, value]

fn assignment_of(group: u32, thread: u32, slot: u32) -> Assignment {
  let head = group / SLICES;
  let value = group % SLICES * VALUES + thread % VALUES;
  let part = select(0u, thread / VALUES, PARTS > 1u);
  return Assignment(head * N, head * N + value, part, ((slot * HEADS + head) * N + part) * N + value);
}

fn load_column(start: u32) -> Column {
  var s: Column;
#loop j in KEYS
  s[j] = S[start + j * PARTS * N];
#end
  return s;
}

fn store_column(start: u32, s: ptr<function, Column>) {
#loop j in KEYS
  S[start + j * PARTS * N] = (*s)[j];
#end
}

#if READOUT
#include group_norm
#end

#if PARTED
var<workgroup> parts_y: array<f32, THREADS>;
#end

// Adds up a value's y from its threads' parts. Every path has a barrier, so the caller may then
// overwrite what it shared about this token's keys.
fn gather_y(thread: u32, part_y: f32) -> f32 {
#if PARTED
  parts_y[thread] = part_y;
  workgroupBarrier();
  var y = 0.0;
#for part in PARTS
  y += parts_y[{{part}}u * VALUES + thread % VALUES];
#end
#else
  let y = part_y;
#end
#if READOUT
  if thread < N { all_y[thread] = y; }
  workgroupBarrier();
#else
#if PARTED
#else
  workgroupBarrier();
#end
#end
  return y;
}
