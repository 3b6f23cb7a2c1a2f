// Guesses the token that text/sampling.py will draw, so that the next step need not wait for it.
// A workgroup per output.
//   logits: [outputs, WIDTH]
#include step

const WIDTH = {{WIDTH}}u;
const THREADS = {{THREADS}}u;
const BINS = 256u;
const SPAN = 32.0;  // nats that the first histogram covers
const WHOLE = 2147483648.0;  // masses are summed as integers, which add the same in any order
const DEEPEST = {{DEEPEST}}f;

struct Rule {  // of sampling.py's Sampling, by name
  penalizes: u32, greedy: u32, top_k: u32, top_p: f32, max_depth: f32, temperature: f32,
  repetition_penalty: f32, presence_penalty: f32, frequency_penalty: f32, penalty_decay: f32,
}
struct Luck { used: u32, numbers: array<u32, {{MAX_REPEATS}}> }
struct Guess { token: u32, depth: f32, mass: f32 }

var<storage, read> rules: array<Rule>;  // [slots]
var<storage, read_write> marks: array<vec2f>;  // [slots, WIDTH]: bias, and count or −1 if unseen
var<storage, read_write> guessed: array<u32>;  // [slots], for embed.wgsl
var<storage, read_write> luck: array<Luck>;  // [outputs]
var<storage, read_write> guesses: array<Guess>;  // [outputs]

struct Tally { best: f32, id: u32, sum: f32, count: u32 }

var<workgroup> tallies: array<Tally, THREADS>;
var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> drawn: atomic<u32>;
var<private> rule: Rule;
var<private> output: u32;
var<private> slot: u32;
var<private> thread: u32;

fn adjusted(id: u32) -> f32 {
  let mark = marks[slot * WIDTH + id];
  let x = logits(output, id) + mark.x;
  let scaled = select(x * rule.repetition_penalty, x / rule.repetition_penalty, x > 0.0);
  return select(x, scaled - (rule.presence_penalty + rule.frequency_penalty * mark.y), mark.y >= 0.0);
}

fn weight(depth: f32) -> f32 { return select(0.0, exp(-min(depth, 80.0)), depth < 80.0); }

// Of all threads: the highest `best`, with the lowest id that has it, and the sums.
fn combined(own: Tally) -> Tally {
  workgroupBarrier();
  tallies[thread] = own;
  for (var reach = THREADS / 2u; reach > 0u; reach /= 2u) {
    workgroupBarrier();
    if thread < reach {
      let a = tallies[thread];
      let b = tallies[thread + reach];
      let wins = b.best > a.best || (b.best == a.best && b.id < a.id);
      tallies[thread] = Tally(max(a.best, b.best), select(a.id, b.id, wins), a.sum + b.sum, a.count + b.count);
    }
  }
  workgroupBarrier();
  return tallies[0];
}

fn mass_to(top: f32, limit: f32, needed: bool) -> f32 {
  var sum = 0.0;
  for (var id = thread; needed && id < WIDTH; id += THREADS) {
    let depth = top - adjusted(id);
    if depth <= limit { sum += weight(depth); }
  }
  return combined(Tally(0.0, 0u, sum, 0u)).sum;
}

fn amount(depth: f32, scale: f32) -> u32 { return select(1u, u32(weight(depth) * scale), scale > 0.0); }

// The depth at which the tokens reach `goal`: in number or, with a `scale`, in mass times that.
// Each histogram divides the last one's bin at that edge, until it holds a single token.
fn edge(top: f32, goal: u32, scale: f32, needed: bool) -> f32 {
  var start = 0.0;
  var width = select(DEEPEST, SPAN, needed);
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

fn log_time(id: u32, number: u32) -> f32 {
  var bits = id * {{HASH.spread}}u + number;
  bits = (bits ^ (bits >> 16u)) * {{HASH.first}}u;
  bits = (bits ^ (bits >> 16u)) * {{HASH.second}}u;
  let u = (f32(bits ^ (bits >> 16u)) + 0.5) * {{UNIT}}f;
  return log(select(-log(1.0 - u), u * (1.0 + u * (0.5 + u / 3.0)), u < 0.02));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  thread = index;
  output = group.y;
  slot = table.entries[table.entries[output].output].slot;
  rule = rules[slot];
  let number = luck[output].numbers[luck[output].used];
  let draws = rule.greedy == 0u;

  var own = Tally(-3e38, 0u, 0.0, 0u);
  for (var id = thread; id < WIDTH; id += THREADS) {
    let logit = adjusted(id);
    if logit > own.best { own = Tally(logit, id, 0.0, 0u); }
  }
  let likeliest = combined(own);
  let top = likeliest.best;
  let k_edge = edge(top, rule.top_k, 0.0, draws && rule.top_k > 0u);
  let mass = mass_to(top, k_edge, draws && rule.top_p < 1.0);
  let p_edge = edge(top, u32(rule.top_p * WHOLE), WHOLE / max(mass, 1.0), draws && rule.top_p < 1.0);
  let limit = min(min(k_edge, p_edge), rule.max_depth);

  // Few candidates are drawn from by a running sum in the order of their ids, and many by a race.
  let stretch = (WIDTH + THREADS - 1u) / THREADS;
  let end = select(0u, min(WIDTH, (thread + 1u) * stretch), draws);
  own = Tally(-3e38, 0u, 0.0, 0u);
  for (var id = thread * stretch; id < end; id++) {
    let depth = top - adjusted(id);
    if depth <= limit {
      let lead = -depth / rule.temperature - log_time(id, number);
      own = Tally(max(own.best, lead), select(own.id, id, lead > own.best), own.sum + weight(depth / rule.temperature), own.count + 1u);
    }
  }
  let all = combined(own);
  let races = all.count > {{SORT_LIMIT}}u && rule.top_k == 0u;
  workgroupBarrier();
  tallies[thread].sum = own.sum;
  atomicStore(&drawn, select(likeliest.id, select(WIDTH - 1u, all.id, races), draws));
  workgroupBarrier();
  if own.count > 0u && !races {
    var left = all.sum * f32(number) * {{UNIT}}f;
    for (var other = 0u; other < thread; other++) { left -= tallies[other].sum; }
    for (var id = thread * stretch; id < end && left >= 0.0 && left < own.sum; id++) {
      let depth = top - adjusted(id);
      if depth <= limit { left -= weight(depth / rule.temperature); }
      if left < 0.0 { atomicMin(&drawn, id); }
    }
  }
  workgroupBarrier();
  storageBarrier();

  let token = atomicLoad(&drawn);
  for (var id = thread; rule.penalizes != 0u && id < WIDTH; id += THREADS) {
    let count = marks[slot * WIDTH + id].y;
    if count >= 0.0 || id == token {
      marks[slot * WIDTH + id].y = max(count, 0.0) * rule.penalty_decay + f32(id == token);
    }
  }
  if thread == 0u {
    guessed[slot] = token;
    guesses[output] = Guess(token, select(limit, k_edge, rule.top_k > 0u), mass);
    luck[output].used += 1u;
  }
}
