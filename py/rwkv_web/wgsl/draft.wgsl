// The draft of speculative decoding: predicts the token that text/sampling.py will draw, so that
// the next step need not wait for it. A workgroup per output.
//   logits: [outputs, WIDTH]
//
// A token's depth is how far its logit lies below the highest, and its mass is e^−depth. top_k,
// top_p and min_p each come down to a limit on the depth.
#include step

const WIDTH = {{WIDTH}}u;
const THREADS = {{THREADS}}u;
const BINS = 256u;
const HISTOGRAM_DEPTH = 32.0;  // what the first histogram covers
const FIXED_POINT_ONE = 2147483648.0;  // masses are summed as integers, the same in any order
const DEEPEST = {{DEEPEST}}f;
const LOWEST = -3e38;

struct Settings {  // the fields of sampling.py's Sampling that have these names
  penalizes: u32, greedy: u32, top_k: u32, top_p: f32, max_depth: f32, temperature: f32,
  repetition_penalty: f32, presence_penalty: f32, frequency_penalty: f32, penalty_decay: f32,
}
struct RandomNumbers { used: u32, numbers: array<u32, {{MAX_BURST_STEPS}}> }
struct Adjustment { bias: f32, count: f32 }  // the count is −1 until the reply has the token
struct Mask {  // a grammar's; all zeros allows every token
  is_wide: u32,  // it allows too many tokens to sort
  forbidden: array<u32, {{MASK_WORDS}}>,  // a bit for each token
}
struct Draft { token: u32, depth: f32, mass: f32 }

var<storage, read> slot_settings: array<Settings>;        // [slots]
var<storage, read> masks: array<Mask>;                    // [slots]
var<storage, read_write> adjustments: array<Adjustment>;  // [slots, WIDTH]
var<storage, read_write> last_drafts: array<u32>;         // [slots], for embed.wgsl
var<storage, read_write> random: array<RandomNumbers>;    // [outputs]
var<storage, read_write> drafts: array<Draft>;            // [outputs]

// What a reduction gathers: the highest score with the lowest id that has it, a sum and a count.
struct Tally { best: f32, id: u32, sum: f32, count: u32 }

var<workgroup> tallies: array<Tally, THREADS>;
var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> drawn: atomic<u32>;
var<private> settings: Settings;
var<private> output: u32;
var<private> slot: u32;
var<private> thread: u32;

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

// Combines every thread's tally, and gives each the result.
fn reduce(own: Tally) -> Tally {
  workgroupBarrier();
  tallies[thread] = own;
  for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
    workgroupBarrier();
    if thread < reach {
      let a = tallies[thread];
      let b = tallies[thread + reach];
      let b_wins = b.best > a.best || (b.best == a.best && b.id < a.id);
      let id = select(a.id, b.id, b_wins);
      tallies[thread] = Tally(max(a.best, b.best), id, a.sum + b.sum, a.count + b.count);
    }
  }
  workgroupBarrier();
  return tallies[0];
}

// Every thread must reach every barrier. So the next two functions are always called, and skip
// their loops unless they are `needed`.

// The total mass of the tokens down to a depth.
fn mass_within(top: f32, limit: f32, needed: bool) -> f32 {
  var sum = 0.0;
  for (var id = thread; needed && id < WIDTH; id += THREADS) {
    let depth = top - adjusted(id);
    if depth <= limit { sum += mass_at(depth); }
  }
  return reduce(Tally(0.0, 0u, sum, 0u)).sum;
}

// What a token adds to a histogram: 1 or, with a scale, its mass times that.
fn amount(depth: f32, scale: f32) -> u32 {
  return select(1u, u32(mass_at(depth) * scale), scale > 0.0);
}

// The depth at which the tokens' amounts add up to `goal`. Each histogram divides the bin of the
// last one in which that happens, until the bin holds a single token.
fn cutoff_depth(top: f32, goal: u32, scale: f32, needed: bool) -> f32 {
  var start = 0.0;
  var width = select(DEEPEST, HISTOGRAM_DEPTH, needed);
  var left = goal;
  var crowded = needed;
  for (var level = 0u; level < 3u; level++) {
    workgroupBarrier();
    for (var bin = thread; bin < BINS; bin += THREADS) { atomicStore(&histogram[bin], 0u); }
    workgroupBarrier();
    for (var id = thread; crowded && id < WIDTH; id += THREADS) {
      let depth = top - adjusted(id);
      if depth >= start && depth < start + width && amount(depth, scale) > 0u {
        let bin = min(u32((depth - start) * (f32(BINS) / width)), BINS - 1u);
        atomicAdd(&histogram[bin], amount(depth, scale));
      }
    }
    workgroupBarrier();
    if crowded {
      var bin = 0u;
      for (; bin < BINS && atomicLoad(&histogram[bin]) < left; bin++) {
        left -= atomicLoad(&histogram[bin]);
      }
      start += f32(bin) * width / f32(BINS);
      width = select(DEEPEST, width / f32(BINS), bin < BINS);
      crowded = bin < BINS && atomicLoad(&histogram[bin]) > amount(start, scale);
    }
  }
  return min(start + width, DEEPEST);
}

// A token's Gumbel noise, from a hash of its id and the step's random number.
fn gumbel(id: u32, number: u32) -> f32 {
  var bits = id * {{HASH.spread}}u + number;
  bits = (bits ^ (bits >> 16u)) * {{HASH.first}}u;
  bits = (bits ^ (bits >> 16u)) * {{HASH.second}}u;
  let u = (f32(bits ^ (bits >> 16u)) + 0.5) * {{UNIT}}f;
  let series = u * (1.0 + u * (0.5 + u / 3.0));  // of −ln(1 − u), where that would round badly
  return -log(select(-log(1.0 - u), series, u < 0.02));
}

// The token with the highest adjusted logit.
fn likeliest_token() -> Tally {
  var own = Tally(LOWEST, 0u, 0.0, 0u);
  for (var id = thread; id < WIDTH; id += THREADS) {
    let logit = adjusted(id);
    if logit > own.best { own = Tally(logit, id, 0.0, 0u); }
  }
  return reduce(own);
}

// Draws among the tokens down to a depth: by a running sum in the order of their ids if they are
// few, and by the Gumbel-max trick if they are many. Greedy decoding takes the likeliest.
fn draw(likeliest: Tally, limit: f32, number: u32) -> u32 {
  let samples = settings.greedy == 0u;
  let per_thread = (WIDTH + THREADS - 1u) / THREADS;
  let first = thread * per_thread;
  let end = select(0u, min(WIDTH, first + per_thread), samples);
  var own = Tally(LOWEST, 0u, 0.0, 0u);
  for (var id = first; id < end; id++) {
    let depth = likeliest.best - adjusted(id);
    if depth <= limit {
      let score = -depth / settings.temperature + gumbel(id, number);
      own.id = select(own.id, id, score > own.best);
      own.best = max(own.best, score);
      own.sum += mass_at(depth / settings.temperature);
      own.count += 1u;
    }
  }
  let total = reduce(own);
  let are_many = total.count > {{SORT_LIMIT}}u || masks[slot].is_wide != 0u;
  let by_gumbel = are_many && settings.top_k == 0u;
  let so_far = select(WIDTH - 1u, total.id, by_gumbel);  // the running sum can only lower it
  workgroupBarrier();
  tallies[thread].sum = own.sum;
  atomicStore(&drawn, select(likeliest.id, so_far, samples));
  workgroupBarrier();

  if own.count > 0u && !by_gumbel {
    var left = total.sum * f32(number) * {{UNIT}}f;
    for (var other = 0u; other < thread; other++) { left -= tallies[other].sum; }
    for (var id = first; id < end && left >= 0.0 && left < own.sum; id++) {
      let depth = likeliest.best - adjusted(id);
      if depth <= limit { left -= mass_at(depth / settings.temperature); }
      if left < 0.0 { atomicMin(&drawn, id); }
    }
  }
  workgroupBarrier();
  storageBarrier();
  return atomicLoad(&drawn);
}

// Counts a token towards the penalties, and lets the earlier counts decay.
fn count_token(token: u32) {
  for (var id = thread; settings.penalizes != 0u && id < WIDTH; id += THREADS) {
    let count = adjustments[slot * WIDTH + id].count;
    if count >= 0.0 || id == token {
      let decayed = max(count, 0.0) * settings.penalty_decay;
      adjustments[slot * WIDTH + id].count = decayed + f32(id == token);
    }
  }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  output = group.y;
  slot = table.entries[table.entries[output].output].slot;
  settings = slot_settings[slot];
  let number = random[output].numbers[random[output].used];
  let has_top_k = settings.greedy == 0u && settings.top_k > 0u;
  let has_top_p = settings.greedy == 0u && settings.top_p < 1.0;

  let likeliest = likeliest_token();
  let top = likeliest.best;
  let k_limit = cutoff_depth(top, settings.top_k, 0.0, has_top_k);
  let mass = mass_within(top, k_limit, has_top_p);
  let p_goal = u32(settings.top_p * FIXED_POINT_ONE);
  let p_limit = cutoff_depth(top, p_goal, FIXED_POINT_ONE / max(mass, 1.0), has_top_p);
  let limit = min(min(k_limit, p_limit), settings.max_depth);

  let token = draw(likeliest, limit, number);
  count_token(token);
  if thread == 0u {
    last_drafts[slot] = token;
    drafts[output] = Draft(token, select(limit, k_limit, settings.top_k > 0u), mass);
    random[output].used += 1u;
  }
}
