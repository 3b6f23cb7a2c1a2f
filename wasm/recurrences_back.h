// The derivatives of the matrix recurrences. py/rwkv_web/tuning/derivatives.py gives their maths.
#pragma once
#include "maths.h"
#include "threads.h"

// What both derivatives need to go through a head's states again.
struct Replay {
  const float* S;  // before the first token, [heads, key, value]
  float* d_S;      // after the last token, and in the end before the first
  float* history;  // `history_floats` for each thread
  int heads, head_size;
};

// A thread's scratch space: two rows, and a head's state before each token and after the last.
EXPORT int history_floats(int rows, int head_size) {
  return 2 * head_size + (rows + 1) * head_size * head_size;
}

// A head at a time: `replay(before, after, at, scratch)` computes every state again, and then
// `reverse(before, after, G, at, scratch)` goes back through them. G is the state's gradient, and
// `at` is where the head starts in a value.
INLINE inline void replay_and_reverse(const Replay& call, int rows, auto replay, auto reverse) {
  int size = call.head_size, area = size * size, width = call.heads * size;
  share(call.heads, 16 * rows * area, [&](Share mine) {
    float* scratch = call.history + mine.thread * history_floats(rows, size);
    auto state = [&](int row) { return scratch + 2 * size + row * area; };
    for (int head = mine.first; head < mine.end; head++) {
      VECTORISE for (int i = 0; i < area; i++) state(0)[i] = call.S[head * area + i];
      for (int row = 0; row < rows; row++) {
        replay(state(row), state(row + 1), row * width + head * size, scratch);
      }
      for (int row = rows - 1; row >= 0; row--) {
        reverse(state(row), state(row + 1), call.d_S + head * area, row * width + head * size, scratch);
      }
    }
  });
}

// out = row · matrix.
__attribute__((noinline)) static void row_times(const float* row, const float* matrix, int size,
                                                float* out) {
  int first = 0;
  for (; first + 16 <= size; first += 16) {
    Lanes<float, 16> sum = 0;
    for (int i = 0; i < size; i++) sum += row[i] * load<decltype(sum)>(matrix + i * size + first);
    store(out + first, sum);
  }
  for (; first < size; first++) {
    out[first] = 0;
    KEEP_ROLLED for (int i = 0; i < size; i++) out[first] += row[i] * matrix[i * size + first];
  }
}

struct DeltaRuleBack {
  float *d_r, *d_w, *d_k, *d_v, *d_kappa, *d_a;
  const float *r, *w, *k, *v, *kappa, *a, *d_y;
  Replay replay;
};

__attribute__((noinline)) static void delta_rule_replay(const DeltaRuleBack& call, const float* before,
                                              float* after, int at, float* recalled) {
  int size = call.replay.head_size;
  const float* v = call.v + at;
  row_times(call.kappa + at, before, size, recalled);
  for (int i = at; i < at + size; i++, before += size, after += size) {
    float w = call.w[i], b = call.kappa[i] * call.a[i], k = call.k[i];
    VECTORISE for (int j = 0; j < size; j++) after[j] = w * before[j] - b * recalled[j] + k * v[j];
  }
}

__attribute__((noinline)) static void delta_rule_reverse(const DeltaRuleBack& call, const float* before,
                                            const float* after, float* G, int at, float* scratch) {
  int size = call.replay.head_size;
  const float *v = call.v + at, *d_y = call.d_y + at;
  float *recalled = scratch, *d_recalled = scratch + size;
  for (int i = 0; i < size; i++) {
    float r = call.r[at + i], d_r = 0;
    VECTORISE for (int j = 0; j < size; j++) {
      G[i * size + j] += r * d_y[j];
      d_r += after[i * size + j] * d_y[j];
    }
    call.d_r[at + i] = d_r;
    recalled[i] = -call.kappa[at + i] * call.a[at + i];  // −b, until the row is needed
  }
  row_times(recalled, G, size, d_recalled);
  row_times(call.kappa + at, before, size, recalled);
  row_times(call.k + at, G, size, call.d_v + at);
  for (int i = at; i < at + size; i++, before += size, G += size) {
    float w = call.w[i], kappa = call.kappa[i], d_w = 0, d_k = 0, d_b = 0, d_kappa = 0;
    VECTORISE for (int j = 0; j < size; j++) {
      d_w += G[j] * before[j], d_k += G[j] * v[j], d_b += G[j] * recalled[j];
      d_kappa += before[j] * d_recalled[j];
      G[j] = w * G[j] + kappa * d_recalled[j];
    }
    call.d_w[i] = d_w, call.d_k[i] = d_k;
    call.d_kappa[i] = d_kappa - d_b * call.a[i], call.d_a[i] = -d_b * kappa;
  }
}

static void delta_rule_back(const DeltaRuleBack& call, int rows) {
  replay_and_reverse(
      call.replay, rows, [&](auto... place) { delta_rule_replay(call, place...); },
      [&](auto... place) { delta_rule_reverse(call, place...); });
}

struct LinearAttentionBack {
  float *d_r, *d_k, *d_v;
  float* d_w;  // null if w is a vector
  const float *r, *k, *v, *w, *u, *d_y;
  Replay replay;

  int channel(int at) const { return at % (replay.heads * replay.head_size); }

  // Each key's e^w, and its decay e^(−e^w).
  __attribute__((noinline)) void decays(int at, float* rates, float* decay) const {
    const float* own = w + (d_w ? at : channel(at));
    VECTORISE for (int i = 0; i < replay.head_size; i++) {
      rates[i] = exponential(own[i]);
      decay[i] = exponential(-rates[i]);
    }
  }
};

__attribute__((noinline)) static void linear_attention_replay(const LinearAttentionBack& call, const float* before,
                                              float* after, int at, float* scratch) {
  int size = call.replay.head_size;
  const float* v = call.v + at;
  call.decays(at, scratch + size, scratch);
  for (int i = 0; i < size; i++, before += size, after += size) {
    float decay = scratch[i], k = call.k[at + i];
    VECTORISE for (int j = 0; j < size; j++) after[j] = decay * before[j] + k * v[j];
  }
}

__attribute__((noinline)) static void linear_attention_reverse(const LinearAttentionBack& call, const float* before,
                                            const float*, float* G, int at, float* scratch) {
  int size = call.replay.head_size;
  const float *r = call.r + at, *k = call.k + at, *v = call.v + at, *d_y = call.d_y + at;
  const float* u = call.u + call.channel(at);
  float *d_v = call.d_v + at, *rates = scratch + size, bonus = 0, d_bonus = 0;
  call.decays(at, rates, scratch);
  VECTORISE for (int i = 0; i < size; i++) bonus += r[i] * u[i] * k[i], d_bonus += d_y[i] * v[i];
  row_times(k, G, size, d_v);
  VECTORISE for (int j = 0; j < size; j++) d_v[j] += bonus * d_y[j];
  for (int i = 0; i < size; i++, before += size, G += size) {
    float decay = scratch[i], own_r = r[i], d_r = 0, d_k = 0, d_decay = 0;
    VECTORISE for (int j = 0; j < size; j++) {
      d_r += before[j] * d_y[j], d_k += G[j] * v[j], d_decay += G[j] * before[j];
      G[j] = decay * G[j] + own_r * d_y[j];
    }
    call.d_r[at + i] = d_r + d_bonus * u[i] * k[i], call.d_k[at + i] = d_k + d_bonus * u[i] * r[i];
    // e^−80 stands for a decay that is all but zero, which a huge rate must not bring back.
    if (call.d_w) call.d_w[at + i] = -least(rates[i], 80.0f) * decay * d_decay;
  }
}

static void linear_attention_back(const LinearAttentionBack& call, int rows) {
  replay_and_reverse(
      call.replay, rows, [&](auto... place) { linear_attention_replay(call, place...); },
      [&](auto... place) { linear_attention_reverse(call, place...); });
}
