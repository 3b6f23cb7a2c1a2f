// The draft of speculative decoding: predicts the token that text/sampling.py will draw, so that
// the next step need not wait for it. A workgroup per output makes every pass over its logits.
#include sampling

fn cutoff_depth(top: f32, first: Cutoff, scale: f32) -> f32 {
  var cutoff = first;
  for (var level = 0u; level < LEVELS; level++) {
    fill_histogram(top, cutoff, scale);
    cutoff = narrowed(cutoff, scale);
  }
  return depth_of(cutoff);
}

fn draw(likeliest: Tally, limit: f32, number: u32) -> u32 {
  let samples = settings.greedy == 0u;
  var own = own_candidates(likeliest.best, limit, number, samples);
  let candidates = reduce(own);
  let by_running_sum = draws_by_running_sum(candidates);
  if !by_running_sum { own = NOTHING; }
  let summed = running_sum_token(likeliest.best, limit, own, weight_to_pass(candidates, number));
  if by_running_sum { return summed; }
  return select(likeliest.id, candidates.id, samples);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
  begin(group, index);
  let likeliest = likeliest_token();
  let top = likeliest.best;
  let k_limit = cutoff_depth(top, top_k_cutoff(), COUNTING);
  let mass = mass_within(top, k_limit).sum;
  let p_limit = cutoff_depth(top, top_p_cutoff(), mass_scale(mass));
  let limit = min(min(k_limit, p_limit), settings.max_depth);

  let token = draw(likeliest, limit, random_number());
  count_token(token);
  if thread == 0u {
    publish(token, k_limit, limit, mass);
    use_up_random_number();
  }
}
