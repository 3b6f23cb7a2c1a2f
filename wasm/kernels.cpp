// The cpu back end's kernels: a library that Pyodide loads into its own memory.
//
// Every kernel is `void name(const Arguments&, int rows)`, and every argument takes 32 bits.
// Python writes a list of calls once (backends/cpu/wasm/), and `run` replays it for each step.
#include "channels.h"
#include "matrices.h"
#include "quantisers.h"
#include "recurrences.h"
#include "scans.h"

struct Call {
  void (*kernel)(const void* arguments, int rows);
  uint32_t arguments[15];
};

EXPORT void run(const Call* calls, int count, int rows) {
  for (int i = 0; i < count; i++) calls[i].kernel(calls[i].arguments, rows);
}

// Fills the tables. `levels` holds NF4's, then SF4's.
EXPORT void start(const float (*levels)[16]) {
  static float halves[1 << 16];
  HALVES = halves;
  VECTORISE for (int bits = 0; bits < 1 << 16; bits++) halves[bits] = from_half(bits);
  for (LevelTable& table : LEVEL_TABLES) {
    const float* level = *levels++;
    KEEP_ROLLED for (int i = 0; i < 16; i++) {
      int whole = __builtin_rintf(level[i] * LevelTable::one);
      table.low_bytes[i] = whole;
      table.high_bytes[i] = whole >> 8;
      if (i) table.midpoints[i - 1] = (level[i - 1] + level[i]) / 2;
    }
  }
}
