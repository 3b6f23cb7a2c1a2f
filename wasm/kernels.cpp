// The cpu back end's kernels: a module with a memory of its own, for browsers and wasmtime.
//
// Every kernel is `void name(const Arguments&, int rows)`, and every argument takes 32 bits.
// Python writes a list of calls once (backends/cpu/wasm/), and `run` replays it for each step.
#include "channels.h"
#include "derivatives.h"
#include "description.h"
#include "matrices.h"
#include "matrices_back.h"
#include "quantisers.h"
#include "recurrences.h"
#include "recurrences_back.h"
#include "scans.h"

struct Call {
  void (*kernel)(const void* arguments, int rows);
  const void* arguments;
};

EXPORT void run(const Call* calls, int count, int rows) {
  for (int i = 0; i < count; i++) calls[i].kernel(calls[i].arguments, rows);
}

// Each further thread has an instance of the module, and stays in `help` until `close`.
EXPORT void help(int thread) { POOL.help(thread); }
EXPORT void use_threads(int count) { POOL.use_threads(count); }
EXPORT void close() { POOL.close(); }

struct Start {
  const float *nf4, *sf4;  // their levels
  float decay_scale;
  int threads;
};

// Levels become whole numbers of a step. Of those that `FineIntegerGroup` allows, some fit far better.
static void fill(LevelTable& table, const float* levels) {
  float least_error = 1;
  for (int steps = 8192; steps <= 16383; steps++) {
    float error = 0;
    KEEP_ROLLED for (int i = 0; i < 16; i++) {
      float off = levels[i] - __builtin_rintf(levels[i] * steps) / steps;
      error += off * off;
    }
    if (error < least_error) least_error = error, table.step = 1.0f / steps;
  }
  KEEP_ROLLED for (int i = 0; i < 16; i++) {
    int whole = __builtin_rintf(levels[i] / table.step);
    table.low_bytes[i] = whole;
    table.high_bytes[i] = whole >> 8;
    if (i) table.midpoints[i - 1] = (levels[i - 1] + levels[i]) / 2;
  }
}

// Comes before any other kernel.
static void start(const Start& call, int) {
  POOL.use_threads(call.threads);
  DECAY_SCALE = call.decay_scale;
  VECTORISE for (int bits = 0; bits < 1 << 16; bits++) HALVES[bits] = from_half(bits);
  fill(LEVEL_TABLES[0], call.nf4), fill(LEVEL_TABLES[1], call.sf4);
}

template <class Arguments>
static void add(Description& all, const char* name, void (*kernel)(const Arguments&, int)) {
  all.kernel<Arguments>(name, kernel);
}

// Everything that Python may name.
static void list(Description& all) {
  all.kernel<Call>("call", run);
  add(all, "start", start);
  add(all, "product", product);
  add(all, "interleave", interleave);
  add(all, "deinterleave", deinterleave);
  add(all, "take", take);
  add(all, "embed", take);
  add(all, "norm", norm);
  add(all, "shift", shift);
  add(all, "recall", recall);
  add(all, "gather", gather);
  add(all, "mix", mix);
  add(all, "bilinear", bilinear);
  add(all, "key_control", key_control);
  add(all, "readout", readout);
  add(all, "wkv4", wkv4);
  add(all, "linear_attention", linear_attention);
  add(all, "delta_rule", delta_rule);
  add(all, "encode_F16", encode_F16);
  add(all, "encode_INT8", encode_INT8);
  add(all, "encode_NF4", encode_NF4);
  add(all, "encode_SF4", encode_SF4);
  add(all, "largest16", largest16);
  add(all, "largest32", largest32);
  add(all, "translate", translate);

  add(all, "pointwise", pointwise);
  add(all, "cross_entropy", cross_entropy);
  add(all, "cross_entropy_back", cross_entropy_back);
  add(all, "product_back", product_back);
  add(all, "norm_back", norm_back);
  add(all, "shift_back", shift_back);
  add(all, "key_control_back", key_control_back);
  add(all, "readout_back", readout_back);
  add(all, "linear_attention_back", linear_attention_back);
  add(all, "delta_rule_back", delta_rule_back);

  all.symbol("F32", &type_of<formats::F32>);
  all.symbol("F16", &type_of<formats::F16>);
  all.symbol("BF16", &type_of<formats::BF16>);
  all.symbol("INT8", &type_of<formats::INT8>);
  all.symbol("NF4", &type_of<formats::NF4>);
  all.symbol("SF4", &type_of<formats::SF4>);
  all.symbol("Q4_0", &type_of<formats::Q4_0>);
  all.symbol("Q4_1", &type_of<formats::Q4_1>);
  all.symbol("Q5_0", &type_of<formats::Q5_0>);
  all.symbol("Q5_1", &type_of<formats::Q5_1>);
  all.symbol("Q8_0", &type_of<formats::Q8_0>);
  all.symbol("IQ4_NL", &type_of<formats::IQ4_NL>);
  all.symbol("IQ4_XS", &type_of<formats::IQ4_XS>);
  all.symbol("Q2_K", &type_of<formats::Q2_K>);
  all.symbol("Q3_K", &type_of<formats::Q3_K>);
  all.symbol("Q4_K", &type_of<formats::Q4_K>);
  all.symbol("Q5_K", &type_of<formats::Q5_K>);
  all.symbol("Q6_K", &type_of<formats::Q6_K>);

  all.symbol("none", activate<identity>);
  all.symbol("sigmoid", activate<sigmoid>);
  all.symbol("tanh", activate<hyperbolic_tangent>);
  all.symbol("silu", activate<silu>);
  all.symbol("squared_relu", activate<squared_relu>);
  all.symbol("decay", activate<decay>);
  all.symbol("sigmoid_slope", activate<sigmoid_slope>);
  all.symbol("tanh_slope", activate<tanh_slope>);
  all.symbol("silu_slope", activate<silu_slope>);
  all.symbol("squared_relu_slope", activate<squared_relu_slope>);
  all.symbol("decay_slope", activate<decay_slope>);

  all.symbol("all_work", &POOL.tally.all);
  all.symbol("busiest_work", &POOL.tally.busiest);
  all.symbol("batch_tokens", BATCH_TOKENS);
  all.symbol("band_rows", BAND_ROWS);
  all.symbol("tile_tokens", TILE_TOKENS);
  all.symbol("longest_block", formats::Q4_K::size);
  all.symbol("spare_bytes", sizeof(FloatGroup));
}

static Description DESCRIPTION;
EXPORT int describe() { return list(DESCRIPTION), DESCRIPTION.size(); }
EXPORT const char* description() { return DESCRIPTION.text(); }
