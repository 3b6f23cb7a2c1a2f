// The loss's derivative: the probabilities, less one at the target. A thread per id.
//   logits, d_logits: [tokens, WIDTH]      targets: [tokens, 1]      scores: [tokens, 2]
@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  let chosen = u32(targets(id.y, 0u));
  let log_p = logits(id.y, id.x) - logits(id.y, chosen) - scores(id.y, 0u);
  let one_hot = select(0.0, 1.0, id.x == chosen);
  set_d_logits(id.y, id.x, exp(max(log_p, -45.0)) - one_hot);
}
