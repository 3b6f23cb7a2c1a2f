// The stages that carry a state from token to token. models/ gives their maths and names.
// A value is [rows, width], and a vector [width]. Row i belongs to the state in slot slots[i].
#pragma once
#include "maths.h"
#include "threads.h"

// RWKV-4's recurrence.
struct Wkv4 {
  float* out;
  const float *r, *k, *v, *w, *u;
  float* sums;  // [slots, 3, width]: a numerator and a denominator, each over e^exponent
  const int* slots;
  int width;
};

__attribute__((noinline)) static void wkv4_channels(const Wkv4& arguments, int rows, int first,
                                                    int end) {
  auto [out, r, k, v, w, u, sums, slots, width] = arguments;
  for (int row = 0; row < rows; row++, out += width, r += width, k += width, v += width) {
    float *sum = sums + slots[row] * 3 * width, *mass = sum + width, *exponent = mass + width;
    VECTORISE for (int i = first; i < end; i++) {
      float top = most(u[i] + k[i], exponent[i]);
      float old = exponential(exponent[i] - top), fresh = exponential(u[i] + k[i] - top);
      out[i] = r[i] * ((old * sum[i] + fresh * v[i]) / (old * mass[i] + fresh));
      top = most(k[i], exponent[i] + w[i]);
      old = exponential(exponent[i] + w[i] - top), fresh = exponential(k[i] - top);
      sum[i] = old * sum[i] + fresh * v[i];
      mass[i] = old * mass[i] + fresh;
      exponent[i] = top;
    }
  }
}

static void wkv4(const Wkv4& call, int rows) {
  share_channels(call.width, 64 * rows,
                 [&](int first, int end) { wkv4_channels(call, rows, first, end); });
}

// The state of a matrix recurrence.
struct Heads {
  float* S;  // [slots, heads, key, value]
  const int* slots;
  int heads, head_size;
};

// Calls `advance(state, row, first channel)`, a head at a time so that its state stays in cache.
INLINE inline void each_head(const Heads& heads, int rows, auto advance) {
  share_each(heads.heads, 5 * rows * heads.head_size * heads.head_size, [&](int head) {
    for (int row = 0; row < rows; row++) {
      int index = heads.slots[row] * heads.heads + head;
      advance(heads.S + index * heads.head_size * heads.head_size, row, head * heads.head_size);
    }
  });
}

// A state's columns are independent. Calls `strip(zero, first column)` on strips of them that fit
// in registers, where the type of `zero` holds one row of the strip.
INLINE inline void each_strip(int columns, auto strip) {
  int first = 0;
  for (; first + 16 <= columns; first += 16) strip(Lanes<float, 16>(0), first);
  for (; first + 4 <= columns; first += 4) strip(f32x4(0), first);
  for (; first < columns; first++) strip(0.0f, first);
}

// The recurrence of RWKV-5 and 6.
struct LinearAttention {
  float* y;
  const float *r, *k, *v, *w, *u;
  int w_stride;  // the width, or 0 if w is a vector
  Heads heads;
  float* scratch;  // [width]
};

__attribute__((noinline)) static void linear_attention_token(const LinearAttention& call,
                                                             float* state, int row, int first) {
  int size = call.heads.head_size, at = row * call.heads.heads * size + first;
  const float *r = call.r + at, *k = call.k + at, *u = call.u + first;
  const float* w = call.w + row * call.w_stride + first;
  float *decay = call.scratch + first, bonus = 0;
  VECTORISE for (int i = 0; i < size; i++) {
    decay[i] = exponential(-exponential(w[i]));
    bonus += r[i] * k[i] * u[i];
  }
  each_strip(size, [&]<class Strip>(Strip y, int column) INLINE {
    Strip v = load<Strip>(call.v + at + column);
    for (int i = 0; i < size; i++) {
      Strip s = load<Strip>(state + i * size + column);
      y += r[i] * s;
      store(state + i * size + column, decay[i] * s + k[i] * v);
    }
    store(call.y + at + column, y + bonus * v);
  });
}

static void linear_attention(const LinearAttention& call, int rows) {
  each_head(call.heads, rows, [&](auto... place) { linear_attention_token(call, place...); });
}

// RWKV-7's recurrence.
struct DeltaRule {
  float* y;
  const float *r, *w, *a, *kappa, *k, *v;
  Heads heads;
};

__attribute__((noinline)) static void delta_rule_token(const DeltaRule& call, float* state,
                                                       int row, int first) {
  int size = call.heads.head_size, at = row * call.heads.heads * size + first;
  const float *r = call.r + at, *w = call.w + at, *a = call.a + at;
  const float *kappa = call.kappa + at, *key = call.k + at;
  each_strip(size, [&]<class Strip>(Strip y, int column) INLINE {
    Strip recalled = 0;
    for (int i = 0; i < size; i++) recalled += kappa[i] * load<Strip>(state + i * size + column);
    Strip value = load<Strip>(call.v + at + column);
    for (int i = 0; i < size; i++) {
      Strip s = w[i] * load<Strip>(state + i * size + column);
      s = s - kappa[i] * a[i] * recalled + key[i] * value;
      store(state + i * size + column, s);
      y += r[i] * s;
    }
    store(call.y + at + column, y);
  });
}

static void delta_rule(const DeltaRule& call, int rows) {
  each_head(call.heads, rows, [&](auto... place) { delta_rule_token(call, place...); });
}
