// The table that the host writes before each step. A run is one sequence's consecutive tokens.
// Entry n describes token n, run n and output n.
struct Entry {
  id: u32,
  slot: u32,        // where the token's sequence keeps its state
  starts_run: u32,  // 1 in the first token of a run
  partner: u32,     // the token before or, for the first token of a run, its last
  run_first: u32,
  run_tokens: u32,
  run_slot: u32,
  output: u32,      // the token that this output is taken from
}

struct Step {
  counts: vec4u,    // tokens, runs, outputs
  entries: array<Entry, {{MAX_TOKENS}}>,
}

var<uniform> table: Step;
