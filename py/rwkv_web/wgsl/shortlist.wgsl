// The likeliest tokens of each output, so that the host need not read or scan all its logits.
// A histogram of distances from the highest logit finds the lowest cut that leaves at most
// CAPACITY tokens. A workgroup per output.
//   logits: [outputs, WIDTH]
#include step

const WIDTH = {{WIDTH}}u;
const THREADS = {{THREADS}}u;
const CAPACITY = {{CAPACITY}}u;
const BINS = 256u;  // of 1/16 nat each; the last takes all the rest
const LOWEST = -3e38;

struct Asked { count: u32, ids: array<u32, CAPACITY> }

struct Shortlist {
  count: u32,  // over CAPACITY if a logit is not finite
  rest_max: f32,
  rest_mass: f32,
  ids: array<u32, CAPACITY>,
  logits: array<f32, CAPACITY>,
  asked: array<f32, CAPACITY>,  // the logits of the ids that were asked for
}

var<storage, read> asked: array<Asked>;
var<storage, read_write> lists: array<Shortlist>;
var<storage, read_write> kept: array<f32>;  // [slots, WIDTH], should the list not be enough

var<workgroup> parts: array<vec2f, THREADS>;
var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> listed: atomic<u32>;

// The highest x and the sum of y, over the workgroup.
fn highest_and_sum(thread: u32, part: vec2f) -> vec2f {
  parts[thread] = part;
  workgroupBarrier();
  for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
    if thread < reach {
      let other = parts[thread + reach];
      parts[thread] = vec2f(max(parts[thread].x, other.x), parts[thread].y + other.y);
    }
    workgroupBarrier();
  }
  return parts[0];
}

fn bin_of(distance: f32) -> u32 {
  return u32(clamp(distance * 16.0, 0.0, f32(BINS - 1u)));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = group.y;
  let slot = table.entries[table.entries[row].output].slot;
  let last_of_run = row + 1u == table.counts.z || table.entries[table.entries[row + 1u].output].slot != slot;
  // wgpu's native build leaves shared memory as it finds it.
  for (var bin = thread; bin < BINS; bin += THREADS) { atomicStore(&histogram[bin], 0u); }
  atomicStore(&listed, 0u);
  var own = vec2f(LOWEST, 0.0);
  for (var i = thread; i < WIDTH; i += THREADS) {
    let logit = logits(row, i);
    if last_of_run { kept[slot * WIDTH + i] = logit; }
    own = vec2f(max(own.x, logit), own.y + f32((bitcast<u32>(logit) & 0x7f800000u) == 0x7f800000u));
  }
  let found = highest_and_sum(thread, own);
  let top = found.x;

  for (var i = thread; i < WIDTH; i += THREADS) {
    let bin = bin_of(top - logits(row, i));
    if bin < BINS - 1u { atomicAdd(&histogram[bin], 1u); }
  }
  workgroupBarrier();
  var cut = 0u;
  var count = 0u;
  for (; cut < BINS - 1u && count + atomicLoad(&histogram[cut]) <= CAPACITY; cut++) {
    count += atomicLoad(&histogram[cut]);
  }

  own = vec2f(LOWEST, 0.0);
  for (var i = thread; i < WIDTH; i += THREADS) {
    let logit = logits(row, i);
    if bin_of(top - logit) < cut {
      let at = atomicAdd(&listed, 1u);
      lists[row].ids[at] = i;
      lists[row].logits[at] = logit;
    } else {
      own = vec2f(max(own.x, logit), own.y + exp(max(logit - top, -80.0)));
    }
  }
  for (var n = thread; n < asked[row].count; n += THREADS) {
    lists[row].asked[n] = logits(row, asked[row].ids[n]);
  }
  let rest = highest_and_sum(thread, own);
  if thread == 0u {
    lists[row].count = select(count, CAPACITY + 1u, found.y > 0.0);
    lists[row].rest_max = rest.x;
    lists[row].rest_mass = rest.y;
  }
}
