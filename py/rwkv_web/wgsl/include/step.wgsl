// The table that the host writes before each step. A run is one sequence's consecutive rows.
// Entry n describes row n, run n and output n.
struct Entry {
  token: u32,
  slot: u32,        // where the row's sequence keeps its state
  opens: u32,       // 1 in the first row of a run
  other: u32,       // the row before or, for the first row of a run, its last
  run_first: u32,
  run_rows: u32,
  run_slot: u32,
  output: u32,      // the row that this output is taken from
}

struct Step {
  counts: vec4u,    // rows, runs, outputs
  entries: array<Entry, {{MAX_ROWS}}>,
}

var<uniform> table: Step;
