// −ln p(target), and the likeliest id. A workgroup per token.
//   logits: [tokens, WIDTH]      targets: [tokens, 1]      scores: [tokens, 2]
#include activations

const THREADS = {{SIDE}}u * {{SIDE}}u;

// Of some logits: the highest, its id, and Σ e^(logit − top).
struct Softmax { top: f32, best: u32, mass: f32 }

var<workgroup> parts: array<Softmax, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.y;
  var own = Softmax(logits(token, 0u), 0u, 0.0);
  for (var i = thread; i < {{WIDTH}}u; i += THREADS) {
    if logits(token, i) > own.top { own = Softmax(logits(token, i), i, 0.0); }
  }
  // In blocks, since a long sum would round the smallest terms away.
  for (var first = thread; first < {{WIDTH}}u; first += 64u * THREADS) {
    var part = 0.0;
    for (var i = first; i < min(first + 64u * THREADS, {{WIDTH}}u); i += THREADS) {
      part += safe_exp(logits(token, i) - own.top);
    }
    own.mass += part;
  }
  parts[thread] = own;
  workgroupBarrier();
  if thread > 0u { return; }

  for (var n = 1u; n < THREADS; n++) {
    let other = parts[n];
    if other.top > own.top || (other.top == own.top && other.best < own.best) { own = other; }
  }
  var mass = 0.0;
  for (var n = 0u; n < THREADS; n++) { mass += parts[n].mass * safe_exp(parts[n].top - own.top); }
  set_scores(token, 0u, own.top - logits(token, u32(targets(token, 0u))) + log(mass));
  set_scores(token, 1u, f32(own.best));
}
