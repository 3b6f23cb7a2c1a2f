// The passes over a row of logits from which the draft kernels are built. Each pass covers the
// workgroup's slice of the row.
//   logits: [outputs, WIDTH]
//
// A token's depth is how far its logit lies below the highest, and its mass is e^−depth. top_k,
// top_p and min_p each come down to a limit on the depth.
//
// Every thread must reach every barrier. So a pass is always called, and skips its loop over the
// logits if the settings do not need it.
#include step

const WIDTH = {{WIDTH}}u;
const THREADS = {{THREADS}}u;
const GROUPS = {{GROUPS}}u;  // workgroups for each output
const SLICE = (WIDTH + GROUPS - 1u) / GROUPS;
const BINS = {{BINS}}u;
const BLOCK = 16u;  // bins are summed in blocks of this many, which shortens a search of them
const LEVELS = {{LEVELS}}u;  // of histograms, in the search for a cutoff
const HISTOGRAM_DEPTH = 32.0;  // what the first histogram covers
const FIXED_POINT_ONE = 2147483648.0;  // masses are summed as integers, the same in any order
const MAX_BURST_STEPS = {{MAX_BURST_STEPS}}u;
const DEEPEST = {{DEEPEST}}f;
const LOWEST = -3e38;

struct Settings {  // the fields of sampling.py's Sampling that have these names
  penalizes: u32, greedy: u32, top_k: u32, top_p: f32, max_depth: f32, temperature: f32,
  repetition_penalty: f32, presence_penalty: f32, frequency_penalty: f32, penalty_decay: f32,
}
struct Mask {  // a grammar's; all zeros allows every token
  is_wide: u32,  // it allows too many tokens to sort
  forbidden: array<u32, {{MASK_WORDS}}>,  // a bit for each token
}
struct RandomNumbers { used: u32, numbers: array<u32, MAX_BURST_STEPS> }
struct Adjustment { bias: f32, count: f32 }  // the count is −1 until the reply has the token
struct Draft { token: u32, depth: f32, mass: f32 }

var<storage, read> slot_settings: array<Settings>;        // [slots]
var<storage, read> masks: array<Mask>;                    // [slots]
var<storage, read_write> adjustments: array<Adjustment>;  // [slots, WIDTH]
var<storage, read_write> last_drafts: array<u32>;         // [slots], for embed.wgsl
var<storage, read_write> random: array<RandomNumbers>;    // [outputs]
var<storage, read_write> drafts: array<Draft>;            // [outputs]

// What a reduction gathers: the highest score with the lowest id that has it, a sum and a count.
struct Tally { best: f32, id: u32, sum: f32, count: u32 }
const NOTHING = Tally(LOWEST, 0u, 0.0, 0u);

// A search for the depth at which the tokens' amounts add up to a goal. Each histogram divides the
// bin of the last one in which that happens, until the bin holds a single token.
struct Cutoff {
  start: f32,    // the depths that are still in question
  width: f32,
  left: u32,     // of the goal, after the tokens above `start`
  crowded: u32,  // 1 while another histogram is needed
}

var<workgroup> tallies: array<Tally, THREADS>;
var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> block_sums: array<u32, BINS / BLOCK>;
var<workgroup> drawn: atomic<u32>;
var<private> settings: Settings;
var<private> output: u32;
var<private> slot: u32;
var<private> thread: u32;
var<private> slice_start: u32;
var<private> slice_end: u32;

fn begin(group: vec3u, index: u32) {
  thread = index;
  output = group.y;
  slot = table.entries[table.entries[output].output].slot;
  settings = slot_settings[slot];
  slice_start = min(WIDTH, group.x * SLICE);
  slice_end = min(WIDTH, slice_start + SLICE);
}

fn has_top_k() -> bool { return settings.greedy == 0u && settings.top_k > 0u; }
fn has_top_p() -> bool { return settings.greedy == 0u && settings.top_p < 1.0; }

// The sampler's random number for this step. `use_up_random_number` moves on to the next step's.
fn random_number() -> u32 { return random[output].numbers[random[output].used % MAX_BURST_STEPS]; }
fn use_up_random_number() { random[output].used += 1u; }

// A token's logit, after its bias, the penalties and the mask.
fn adjusted(id: u32) -> f32 {
  if ((masks[slot].forbidden[id / 32u] >> (id % 32u)) & 1u) == 1u { return {{LOWEST_BIAS}}f; }
  let adjustment = adjustments[slot * WIDTH + id];
  let x = logits(output, id) + adjustment.bias;
  let scaled = select(x * settings.repetition_penalty, x / settings.repetition_penalty, x > 0.0);
  let penalty = settings.presence_penalty + settings.frequency_penalty * adjustment.count;
  return select(x, scaled - penalty, adjustment.count >= 0.0);
}

fn mass_at(depth: f32) -> f32 { return select(0.0, exp(-min(depth, 80.0)), depth < 80.0); }

fn combine(a: Tally, b: Tally) -> Tally {
  let b_wins = b.best > a.best || (b.best == a.best && b.id < a.id);
  return Tally(max(a.best, b.best), select(a.id, b.id, b_wins), a.sum + b.sum, a.count + b.count);
}

// Combines every thread's tally, and gives each the result.
fn reduce(own: Tally) -> Tally {
  workgroupBarrier();
  tallies[thread] = own;
  for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
    workgroupBarrier();
    if thread < reach { tallies[thread] = combine(tallies[thread], tallies[thread + reach]); }
  }
  workgroupBarrier();
  return tallies[0];
}

// The token with the highest adjusted logit.
fn likeliest_token() -> Tally {
  var own = NOTHING;
  for (var id = slice_start + thread; id < slice_end; id += THREADS) {
    let logit = adjusted(id);
    if logit > own.best { own = Tally(logit, id, 0.0, 0u); }
  }
  return reduce(own);
}

// The total mass of the tokens down to a depth, as a tally's sum. Only top_p needs it.
fn mass_within(top: f32, limit: f32) -> Tally {
  var own = NOTHING;
  for (var id = slice_start + thread; has_top_p() && id < slice_end; id += THREADS) {
    let depth = top - adjusted(id);
    if depth <= limit { own.sum += mass_at(depth); }
  }
  return reduce(own);
}

// The cutoffs. A token's amount is 1 for top_k, and its mass times a scale for top_p.

const COUNTING = 0.0;  // in place of a scale

fn mass_scale(total_mass: f32) -> f32 { return FIXED_POINT_ONE / max(total_mass, 1.0); }

fn amount(depth: f32, scale: f32) -> u32 {
  return select(1u, u32(mass_at(depth) * scale), scale != COUNTING);
}

fn new_cutoff(goal: u32, needed: bool) -> Cutoff {
  return Cutoff(0.0, select(DEEPEST, HISTOGRAM_DEPTH, needed), goal, select(0u, 1u, needed));
}

fn top_k_cutoff() -> Cutoff { return new_cutoff(settings.top_k, has_top_k()); }

fn top_p_cutoff() -> Cutoff {
  return new_cutoff(u32(settings.top_p * FIXED_POINT_ONE), has_top_p());
}

fn depth_of(cutoff: Cutoff) -> f32 { return min(cutoff.start + cutoff.width, DEEPEST); }

// Counts the tokens whose depths are in question into the workgroup's histogram.
fn fill_histogram(top: f32, cutoff: Cutoff, scale: f32) {
  workgroupBarrier();
  for (var bin = thread; bin < BINS; bin += THREADS) { atomicStore(&histogram[bin], 0u); }
  workgroupBarrier();
  for (var id = slice_start + thread; cutoff.crowded != 0u && id < slice_end; id += THREADS) {
    let depth = top - adjusted(id);
    if depth >= cutoff.start && depth < cutoff.start + cutoff.width && amount(depth, scale) > 0u {
      let bin = min(u32((depth - cutoff.start) * (f32(BINS) / cutoff.width)), BINS - 1u);
      atomicAdd(&histogram[bin], amount(depth, scale));
    }
  }
  workgroupBarrier();
}

// The cutoff, narrowed to the bin of the workgroup's histogram in which its goal is reached.
fn narrowed(cutoff: Cutoff, scale: f32) -> Cutoff {
  for (var block = thread; cutoff.crowded != 0u && block < BINS / BLOCK; block += THREADS) {
    var sum = 0u;
    for (var n = 0u; n < BLOCK; n++) { sum += atomicLoad(&histogram[block * BLOCK + n]); }
    block_sums[block] = sum;
  }
  workgroupBarrier();

  var next = cutoff;
  if cutoff.crowded != 0u {
    var bin = 0u;
    for (; bin < BINS && block_sums[bin / BLOCK] < next.left; bin += BLOCK) {
      next.left -= block_sums[bin / BLOCK];
    }
    for (; bin < BINS && atomicLoad(&histogram[bin]) < next.left; bin++) {
      next.left -= atomicLoad(&histogram[bin]);
    }
    next.start += f32(bin) * cutoff.width / f32(BINS);
    next.width = select(DEEPEST, cutoff.width / f32(BINS), bin < BINS);
    let holds_several = bin < BINS && atomicLoad(&histogram[bin]) > amount(next.start, scale);
    next.crowded = select(0u, 1u, holds_several);
  }
  return next;
}

// The draw. The candidates are the tokens down to a depth. If they are few, one is drawn by a
// running sum in the order of their ids, and if they are many, by the Gumbel-max trick.

// A token's Gumbel noise, from a hash of its id and the step's random number.
fn gumbel(id: u32, number: u32) -> f32 {
  var bits = id * {{HASH.spread}}u + number;
  bits = (bits ^ (bits >> 16u)) * {{HASH.first}}u;
  bits = (bits ^ (bits >> 16u)) * {{HASH.second}}u;
  let u = (f32(bits ^ (bits >> 16u)) + 0.5) * {{UNIT}}f;
  let series = u * (1.0 + u * (0.5 + u / 3.0));  // of −ln(1 − u), where that would round badly
  return -log(select(-log(1.0 - u), series, u < 0.02));
}

// For a running sum, each thread has consecutive ids: from `x` up to `y`.
fn own_ids() -> vec2u {
  const PER_THREAD = (SLICE + THREADS - 1u) / THREADS;
  let first = slice_start + thread * PER_THREAD;
  return vec2u(first, min(slice_end, first + PER_THREAD));
}

// This thread's candidates: their winner by Gumbel-max, their weight and their number.
fn own_candidates(top: f32, limit: f32, number: u32, needed: bool) -> Tally {
  let ids = own_ids();
  var own = NOTHING;
  for (var id = ids.x; needed && id < ids.y; id++) {
    let depth = top - adjusted(id);
    if depth <= limit {
      let score = -depth / settings.temperature + gumbel(id, number);
      own = combine(own, Tally(score, id, mass_at(depth / settings.temperature), 1u));
    }
  }
  return own;
}

// Whether the draw among these candidates, which are all of the row's, is by a running sum.
fn draws_by_running_sum(candidates: Tally) -> bool {
  let are_many = candidates.count > {{SORT_LIMIT}}u || masks[slot].is_wide != 0u;
  return settings.greedy == 0u && (settings.top_k > 0u || !are_many);
}

// The weight at which a running sum over these candidates stops.
fn weight_to_pass(candidates: Tally, number: u32) -> f32 {
  return candidates.sum * f32(number) * {{UNIT}}f;
}

// The slice's first token at which the running sum passes `weight`, or else its last token.
// `own` is from `own_candidates`, and is NOTHING in every thread if no such draw is wanted.
fn running_sum_token(top: f32, limit: f32, own: Tally, weight: f32) -> u32 {
  workgroupBarrier();
  tallies[thread].sum = own.sum;
  atomicStore(&drawn, slice_end - 1u);
  workgroupBarrier();

  if own.count > 0u {
    var left = weight;
    for (var other = 0u; other < thread; other++) { left -= tallies[other].sum; }
    let ids = own_ids();
    for (var id = ids.x; id < ids.y && left >= 0.0 && left < own.sum; id++) {
      let depth = top - adjusted(id);
      if depth <= limit { left -= mass_at(depth / settings.temperature); }
      if left < 0.0 { atomicMin(&drawn, id); }
    }
  }
  workgroupBarrier();
  storageBarrier();  // the counts have been read, and may now be changed
  return atomicLoad(&drawn);
}

// Counts a token towards the penalties, and lets the slice's earlier counts decay.
fn count_token(token: u32) {
  for (var id = slice_start + thread; settings.penalizes != 0u && id < slice_end; id += THREADS) {
    let count = adjustments[slot * WIDTH + id].count;
    if count >= 0.0 || id == token {
      let decayed = max(count, 0.0) * settings.penalty_decay;
      adjustments[slot * WIDTH + id].count = decayed + select(0.0, 1.0, id == token);
    }
  }
}

// Hands the draft to the next step and to the host. One thread calls it.
fn publish(token: u32, k_limit: f32, limit: f32, mass: f32) {
  last_drafts[slot] = token;
  drafts[output] = Draft(token, select(limit, k_limit, settings.top_k > 0u), mass);
}
