// draft.wgsl, spread over GROUPS workgroups per output, each with a slice of the logits.
//
// Workgroups cannot wait for each other, so each pass over the logits is a dispatch of its own,
// called a phase. In a phase, every workgroup first gathers what all of them found in the last one,
// and then makes its pass and leaves its findings in `scratch`.
#include sampling

const FIND_TOP = 0u;
const FIRST_K_LEVEL = 1u;
const SUM_MASS = FIRST_K_LEVEL + LEVELS;
const FIRST_P_LEVEL = SUM_MASS + 1u;
const TALLY_CANDIDATES = FIRST_P_LEVEL + LEVELS;
const DRAW = TALLY_CANDIDATES + 1u;
const PHASES = {{PHASES}}u;
const_assert PHASES == DRAW + 1u;

// What is known of the whole row so far.
struct Progress {
  cutoff: Cutoff,  // top_k's, and then top_p's
  number: u32,     // the step's random number
  top: f32,
  likeliest: u32,
  k_limit: f32,
  mass: f32,
  limit: f32,
}

// No phase writes what it also reads, since another workgroup might not have read it yet.
struct Scratch {
  progress: array<Progress, PHASES>,
  histograms: array<array<atomic<u32>, BINS>, PHASES>,
  slices: array<Tally, GROUPS>,
}

struct Phase { index: u32 }

var<uniform> phase: Phase;
var<storage, read_write> scratch: array<Scratch>;  // [outputs]
var<private> slice: u32;

fn share_tally(tally: Tally) {
  if thread == 0u { scratch[output].slices[slice] = tally; }
}

fn gather_tallies() -> Tally {
  var own = NOTHING;
  for (var other = thread; other < GROUPS; other += THREADS) {
    own = combine(own, scratch[output].slices[other]);
  }
  return reduce(own);
}

fn clear_shared_histograms() {
  for (var n = slice * THREADS + thread; n < PHASES * BINS; n += GROUPS * THREADS) {
    atomicStore(&scratch[output].histograms[n / BINS][n % BINS], 0u);
  }
}

fn share_histogram() {
  for (var bin = thread; bin < BINS; bin += THREADS) {
    let total = atomicLoad(&histogram[bin]);
    if total > 0u { atomicAdd(&scratch[output].histograms[phase.index][bin], total); }
  }
}

fn gather_histogram() {
  for (var bin = thread; bin < BINS; bin += THREADS) {
    atomicStore(&histogram[bin], atomicLoad(&scratch[output].histograms[phase.index - 1u][bin]));
  }
  workgroupBarrier();
}

fn fills_histogram(index: u32) -> bool {
  return index >= FIRST_K_LEVEL && index < TALLY_CANDIDATES && index != SUM_MASS;
}

fn scale_in(index: u32, progress: Progress) -> f32 {
  return select(COUNTING, mass_scale(progress.mass), index >= FIRST_P_LEVEL);
}

// The progress, with what the last phase found.
fn gather() -> Progress {
  let last = phase.index - 1u;
  var progress = scratch[output].progress[last];
  if last == FIND_TOP {
    let likeliest = gather_tallies();
    progress.top = likeliest.best;
    progress.likeliest = likeliest.id;
    progress.cutoff = top_k_cutoff();
  } else if last == SUM_MASS {
    progress.mass = gather_tallies().sum;
    progress.cutoff = top_p_cutoff();
  } else if fills_histogram(last) {
    gather_histogram();
    progress.cutoff = narrowed(progress.cutoff, scale_in(last, progress));
  }

  if phase.index == SUM_MASS { progress.k_limit = depth_of(progress.cutoff); }
  if phase.index == TALLY_CANDIDATES {
    progress.limit = min(min(progress.k_limit, depth_of(progress.cutoff)), settings.max_depth);
  }
  return progress;
}

// The slice in which a running sum passes a weight, and what is left of the weight at its start.
struct Crossing { slice: u32, weight: f32 }

fn crossing(weight: f32) -> Crossing {
  var found = Crossing(0u, weight);
  var left = weight;
  for (var other = 0u; other < GROUPS && left >= 0.0; other++) {
    let tally = scratch[output].slices[other];
    if tally.count > 0u { found = Crossing(other, left); }
    left -= tally.sum;
  }
  return found;
}

// Only the workgroup whose slice holds the token needs to know it. The rest decay their counts.
fn draw(progress: Progress) {
  let candidates = gather_tallies();
  let by_running_sum = draws_by_running_sum(candidates);
  let at = crossing(weight_to_pass(candidates, progress.number));
  let sums_here = by_running_sum && at.slice == slice;
  let own = own_candidates(progress.top, progress.limit, progress.number, sums_here);
  let summed = running_sum_token(progress.top, progress.limit, own, at.weight);

  var token = select(progress.likeliest, candidates.id, settings.greedy == 0u);
  if by_running_sum { token = select(WIDTH, summed, sums_here); }
  count_token(token);
  if thread == 0u && token >= slice_start && token < slice_end {
    publish(token, progress.k_limit, progress.limit, progress.mass);
    use_up_random_number();
  }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  begin(group, index);
  slice = group.x;
  var progress: Progress;
  if phase.index == FIND_TOP {
    progress.number = random_number();
  } else {
    progress = gather();
  }
  if slice == 0u && thread == 0u { scratch[output].progress[phase.index] = progress; }

  if phase.index == FIND_TOP {
    clear_shared_histograms();
    share_tally(likeliest_token());
  } else if fills_histogram(phase.index) {
    fill_histogram(progress.top, progress.cutoff, scale_in(phase.index, progress));
    share_histogram();
  } else if phase.index == SUM_MASS {
    share_tally(mass_within(progress.top, progress.k_limit));
  } else if phase.index == TALLY_CANDIDATES {
    let samples = settings.greedy == 0u;
    share_tally(reduce(own_candidates(progress.top, progress.limit, progress.number, samples)));
  } else {
    draw(progress);
  }
}
