// The stages that work along one token's channels. models/ gives their maths and names.
// A value is [rows, width], and a vector [width]. A struct's fields are named by the stage's roles.
#pragma once
#include "maths.h"
#include "threads.h"

// The parameters of a layer norm or a group norm.
struct Affine {
  const float *weight, *bias;
  float epsilon;
};

// Normalises `count` channels, with the weights and biases from `first` on.
__attribute__((noinline)) static void normalise(const float* x, float* out, const Affine& affine,
                                                int first, int count) {
  const float *weight = affine.weight + first, *bias = affine.bias + first;
  float sum = 0, squares = 0;
  VECTORISE for (int i = 0; i < count; i++) sum += x[i];
  float mean = sum / count;
  VECTORISE for (int i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
  float scale = 1 / __builtin_sqrtf(squares / count + affine.epsilon);
  VECTORISE for (int i = 0; i < count; i++) out[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

// h = LN(x).
struct Norm {
  float* h;
  const float* x;
  Affine affine;
  int width;
  const int* only;  // the rows of x to take, or null for each in turn
};

static void norm(const Norm& call, int rows) {
  share_each(rows, 4 * call.width, [&](int row) {
    const float* x = call.x + (call.only ? call.only[row] : row) * call.width;
    normalise(x, call.h + row * call.width, call.affine, 0, call.width);
  });
}

// d = (the previous token's h) − h.
struct Shift {
  float* d;
  const float* h;
  float* last;       // the previous h, [slots, width]
  const int* slots;  // [rows]
  int width;
};

static void shift(const Shift& call, int rows) {
  share_channels(call.width, 2 * rows, [&](int first, int end) {
    for (int row = 0, width = call.width; row < rows; row++) {
      float *d = call.d + row * width, *last = call.last + call.slots[row] * width;
      const float* h = call.h + row * width;
      VECTORISE for (int i = first; i < end; i++) {
        d[i] = last[i] - h[i];
        last[i] = h[i];
      }
    }
  });
}

// out = the memory of each token's sequence.
struct Recall {
  float* out;
  const float* memory;  // [slots, width]
  const int* slots;     // [rows]
  int width;
};

static void recall(const Recall& call, int rows) {
  for (int row = 0, width = call.width; row < rows; row++) {
    const float* memory = call.memory + call.slots[row] * width;
    for (int i = 0; i < width; i++) call.out[row * width + i] = memory[i];
  }
}

// out = some rows of x.
struct Gather {
  float* out;
  const float* x;
  const int* only;  // [rows]
  int width;
};

static void gather(const Gather& call, int rows) {
  recall({call.out, call.x, call.only, call.width}, rows);
}

// out = add + share ⊙ x.
struct Mix {
  float* out;
  const float *add, *x, *share;
  int width;
};

static void mix(const Mix& arguments, int rows) {
  share_each(rows, 2 * arguments.width, [&](int row) {
    auto [out, add, x, share, width] = arguments;
    int at = row * width;
    VECTORISE for (int i = 0; i < width; i++) out[at + i] = add[at + i] + share[i] * x[at + i];
  });
}

// out = x · m, with each token's own m.
struct Bilinear {
  float* out;
  const float *x, *m;  // [rows, width] and [rows, width, width]
  int width;
};

static void bilinear(const Bilinear& arguments, int rows) {
  share_each(rows, arguments.width * arguments.width, [&](int row) {
    auto [out, x, matrix, size] = arguments;
    out += row * size, x += row * size, matrix += row * size * size;
    for (int j = 0; j < size; j++) out[j] = 0;
    for (int i = 0; i < size; i++, matrix += size) {
      VECTORISE for (int j = 0; j < size; j++) out[j] += x[i] * matrix[j];
    }
  });
}

// RWKV-7's removal key, and its replacement key and value.
struct KeyControl {
  float *kappa, *k_tilde, *v_tilde;
  const float *k, *a, *v_first, *v;
  const float* nu;  // null in the first layer
  const float *k_k, *k_a;
  float min_length;
  int width, head_size;
};

static void key_control(const KeyControl& arguments, int rows) {
  share_each(rows * arguments.width / arguments.head_size, 8 * arguments.head_size, [&](int head) {
    auto [kappa, key, value, k, a, v_first, v, nu, k_k, k_a, min_length, width, head_size] =
        arguments;
    int at = head * head_size, first = at % width;
    float squares = 0;
    VECTORISE for (int i = 0; i < head_size; i++) {
      key[at + i] = k[at + i] * (1 + (a[at + i] - 1) * k_a[first + i]);
      kappa[at + i] = k[at + i] * k_k[first + i];
      squares += kappa[at + i] * kappa[at + i];
    }
    float scale = 1 / most(__builtin_sqrtf(squares), min_length);
    VECTORISE for (int i = 0; i < head_size; i++) kappa[at + i] *= scale;
    if (nu) {
      VECTORISE for (int i = at; i < at + head_size; i++) {
        value[i] = v[i] + (v_first[i] - v[i]) * nu[i];
      }
    } else {
      VECTORISE for (int i = at; i < at + head_size; i++) value[i] = v[i];
    }
  });
}

// Group norm, then RWKV-7's bonus, then the gate.
struct Readout {
  float* out;
  const float* y;
  Affine affine;
  const float* g;                  // or null
  const float *r, *k, *v, *bonus;  // or all null
  int width, head_size;
};

static void readout(const Readout& arguments, int rows) {
  share_each(rows * arguments.width / arguments.head_size, 8 * arguments.head_size, [&](int head) {
    auto [out, y, affine, g, r, key, value, r_k, width, size] = arguments;
    int at = head * size, first = at % width;
    normalise(y + at, out + at, affine, first, size);
    if (r_k) {
      float bonus = 0;
      VECTORISE for (int i = 0; i < size; i++) bonus += r[at + i] * key[at + i] * r_k[first + i];
      VECTORISE for (int i = at; i < at + size; i++) out[i] += bonus * value[i];
    }
    if (g) VECTORISE for (int i = at; i < at + size; i++) out[i] *= g[i];
  });
}
