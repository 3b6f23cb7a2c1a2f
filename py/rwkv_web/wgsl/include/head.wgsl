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

struct Owned {
  first_channel: u32,  // of the head
  channel: u32,
  part: u32,
  column: u32,         // in memory
}

var<storage, read_write> memory: array<f32>;  // [slots, heads, key, value]

fn owned_by(group: u32, thread: u32, slot: u32) -> Owned {
  let head = group / SLICES;
  let value = group % SLICES * VALUES + thread % VALUES;
  let part = select(0u, thread / VALUES, PARTS > 1u);
  return Owned(head * N, head * N + value, part, ((slot * HEADS + head) * N + part) * N + value);
}

fn load_column(start: u32) -> Column {
  var s: Column;
#loop j in KEYS
  s[j] = memory[start + j * PARTS * N];
#end
  return s;
}

fn store_column(start: u32, s: ptr<function, Column>) {
#loop j in KEYS
  memory[start + j * PARTS * N] = (*s)[j];
#end
}

#if READOUT
#include group_norm
#end

#if PARTED
var<workgroup> parts_y: array<f32, THREADS>;
#end

// A value's y from each thread's part of it. After this the token's keys are read no more.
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
