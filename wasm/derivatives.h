// The loss, and the derivatives of the stages that work along one token's channels.
// py/rwkv_web/tuning/derivatives.py gives their maths and names.
#pragma once
#include "matrices.h"

INLINE inline float sigmoid_slope(float x) { return sigmoid(x) * sigmoid(-x); }
INLINE inline float tanh_slope(float x) { return 4 * sigmoid_slope(2 * x); }
INLINE inline float silu_slope(float x) { return sigmoid(x) + x * sigmoid_slope(x); }
INLINE inline float squared_relu_slope(float x) { return 2 * most(x, 0.0f); }
INLINE inline float decay_slope(float x) { return -DECAY_SCALE * sigmoid_slope(x) * decay(x); }

// out = activation(x) ⊙ share ⊙ gate + add. Any of the last three may be null.
struct Pointwise {
  float* out;
  const float* x;
  Activation activation;
  const float *share, *gate, *add;
  int width;
};

static void pointwise(const Pointwise& arguments, int rows) {
  share_each(rows, 4 * arguments.width, [&](int row) {
    auto [out, x, activation, share, gate, add, width] = arguments;
    int at = row * width;
    VECTORISE for (int i = at; i < at + width; i++) out[i] = x[i];
    activation(out + at, width);
    if (share) VECTORISE for (int i = 0; i < width; i++) out[at + i] *= share[i];
    if (gate) VECTORISE for (int i = at; i < at + width; i++) out[i] *= gate[i];
    if (add) VECTORISE for (int i = at; i < at + width; i++) out[i] += add[i];
  });
}

struct CrossEntropy {
  float* scores;  // [rows, 2]: the loss, and the likeliest id
  const float *logits, *targets;
  int logits_stride;
};

static void cross_entropy(const CrossEntropy& call, int rows) {
  share_each(rows, 8 * call.logits_stride, [&](int row) {
    const float* logits = call.logits + row * call.logits_stride;
    int best = 0;
    float top = logits[0], mass = 0;
    for (int i = 1; i < call.logits_stride; i++) {
      if (logits[i] > top) {
        top = logits[i];
        best = i;
      }
    }
    // In blocks, since a long sum would round the smallest terms away.
    for (int first = 0; first < call.logits_stride; first += 256) {
      float part = 0;
      int end = least(first + 256, call.logits_stride);
      VECTORISE for (int i = first; i < end; i++) part += exponential(logits[i] - top);
      mass += part;
    }
    // ln(mass) by Newton's method, starting from an estimate in the float's own bits.
    float logarithm = 0;
    if (mass > 1) logarithm = (bits_as<int32_t>(mass) - 0x3F800000) * (0.693147f / (1 << 23));
    for (int turn = 0; turn < 4; turn++) logarithm += mass * exponential(-logarithm) - 1;
    call.scores[2 * row] = top - logits[int(call.targets[row])] + logarithm;
    call.scores[2 * row + 1] = best;
  });
}

struct CrossEntropyBack {
  float* d_logits;
  const float *logits, *targets, *scores;
  int width;
};

static void cross_entropy_back(const CrossEntropyBack& call, int rows) {
  share_each(rows, 8 * call.width, [&](int row) {
    const float* logits = call.logits + row * call.width;
    float* d = call.d_logits + row * call.width;
    int target = call.targets[row];
    float chosen = logits[target], loss = call.scores[2 * row];
    // Less than e^−45 counts for nothing, and its products would be subnormal, which is slow.
    VECTORISE for (int i = 0; i < call.width; i++) {
      d[i] = exponential(most(logits[i] - chosen - loss, -45.0f));
    }
    d[target] -= 1;
  });
}

// The derivative of unit = (x − mean) / deviation, over `count` channels. `d_unit(i)` gives unit's
// gradient, and `use(i, unit, d_x)` is called with each result.
INLINE inline void normalised_back(const float* x, int count, float epsilon, auto d_unit, auto use) {
  float sum = 0, squares = 0, d_sum = 0, along = 0;
  VECTORISE for (int i = 0; i < count; i++) sum += x[i];
  float mean = sum / count;
  VECTORISE for (int i = 0; i < count; i++) {
    squares += (x[i] - mean) * (x[i] - mean);
    d_sum += d_unit(i);
    along += d_unit(i) * (x[i] - mean);
  }
  float scale = 1 / __builtin_sqrtf(squares / count + epsilon);
  d_sum /= count, along *= scale / count;
  VECTORISE for (int i = 0; i < count; i++) {
    float unit = (x[i] - mean) * scale;
    use(i, unit, (d_unit(i) - d_sum - along * unit) * scale);
  }
}

struct NormBack {
  float* d_x;
  const float *x, *weight, *d_h;
  const float* places;  // each token's row of d_h or −1; or null, for each in turn
  float epsilon;
  int width;
};

static void norm_back(const NormBack& call, int rows) {
  share_each(rows, 8 * call.width, [&](int row) {
    int width = call.width, place = call.places ? call.places[row] : row;
    float* d_x = call.d_x + row * width;
    const float *d_h = call.d_h + place * width, *weight = call.weight;
    if (place < 0) {
      VECTORISE for (int i = 0; i < width; i++) d_x[i] = 0;
      return;
    }
    normalised_back(
        call.x + row * width, width, call.epsilon, [=](int i) INLINE { return d_h[i] * weight[i]; },
        [=](int i, float, float d) INLINE { d_x[i] = d; });
  });
}

struct ShiftBack {
  float *d_h, *d_last;
  const float* d_d;
  int width;
};

static void shift_back(const ShiftBack& arguments, int rows) {
  share_channels(arguments.width, 2 * rows, [&](int first, int end) {
    auto [d_h, d_last, d_d, width] = arguments;
    for (int at = (rows - 1) * width; at >= 0; at -= width) {
      VECTORISE for (int i = first; i < end; i++) {
        d_h[at + i] = d_last[i] - d_d[at + i];
        d_last[i] = d_d[at + i];
      }
    }
  });
}

struct ReadoutBack {
  float *d_y, *d_g, *d_r, *d_k, *d_v;
  const float *y, *weight, *bias, *d_out;
  const float* g;                  // or null
  const float *bonus, *r, *k, *v;  // or all null
  float epsilon;
  int width, head_size;
};

static void readout_back(const ReadoutBack& call, int rows) {
  share_each(rows * call.width / call.head_size, 16 * call.head_size, [&](int head) {
    int size = call.head_size, at = head * size, first = at % call.width;
    const float *weight = call.weight + first, *bias = call.bias + first, *d_out = call.d_out + at;
    const float *y = call.y + at, *g = call.g + at;
    float *d_y = call.d_y + at, *d_g = call.d_g + at;
    if (!call.g) {
      return normalised_back(
          y, size, call.epsilon, [=](int i) INLINE { return d_out[i] * weight[i]; },
          [=](int i, float, float d) INLINE { d_y[i] = d; });
    }
    normalised_back(
        y, size, call.epsilon, [=](int i) INLINE { return d_out[i] * g[i] * weight[i]; },
        [=](int i, float unit, float d) INLINE {
          d_y[i] = d, d_g[i] = d_out[i] * (unit * weight[i] + bias[i]);
        });
    if (!call.bonus) return;
    const float *r = call.r + at, *k = call.k + at, *v = call.v + at, *bonus = call.bonus + first;
    float *d_r = call.d_r + at, *d_k = call.d_k + at, *d_v = call.d_v + at;
    float bonus_weight = 0, d_bonus_weight = 0;  // (r ⊙ bonus) · k
    VECTORISE for (int i = 0; i < size; i++) {
      bonus_weight += r[i] * bonus[i] * k[i];
      d_bonus_weight += d_out[i] * g[i] * v[i];
    }
    VECTORISE for (int i = 0; i < size; i++) {
      d_g[i] += d_out[i] * bonus_weight * v[i];
      d_r[i] = d_bonus_weight * bonus[i] * k[i];
      d_k[i] = d_bonus_weight * bonus[i] * r[i];
      d_v[i] = bonus_weight * d_out[i] * g[i];
    }
  });
}

struct KeyControlBack {
  float *d_k, *d_a, *d_v, *d_v_first, *d_nu;
  const float *k, *a, *k_k, *k_a, *v, *v_first, *d_kappa, *d_k_tilde, *d_v_tilde;
  const float* nu;  // null in the first layer
  float min_length;
  int width, head_size;
};

static void key_control_back(const KeyControlBack& arguments, int rows) {
  int size = arguments.head_size;
  share_each(rows * arguments.width / size, 16 * size, [&](int head) {
    const KeyControlBack call = arguments;
    int at = head * size, row_start = at - at % call.width;  // a vector has no rows
    float squares = 0, along = 0;
    VECTORISE for (int i = at; i < at + size; i++) {
      float raw = call.k[i] * call.k_k[i - row_start];
      squares += raw * raw, along += raw * call.d_kappa[i];
    }
    float scale = 1 / most(__builtin_sqrtf(squares), call.min_length);
    VECTORISE for (int i = at; i < at + size; i++) {
      float k_k = call.k_k[i - row_start], k_a = call.k_a[i - row_start];
      float kappa = call.k[i] * k_k * scale;
      call.d_k[i] = (call.d_kappa[i] - along * scale * kappa) * scale * k_k +
                    call.d_k_tilde[i] * (1 + (call.a[i] - 1) * k_a);
      call.d_a[i] = call.d_k_tilde[i] * call.k[i] * k_a;
      call.d_v[i] = call.d_v_tilde[i], call.d_v_first[i] = 0;
    }
    if (!call.nu) return;
    VECTORISE for (int i = at; i < at + size; i++) {
      call.d_v_first[i] = call.d_v_tilde[i] * call.nu[i];
      call.d_v[i] -= call.d_v_first[i];
      call.d_nu[i] = call.d_v_tilde[i] * (call.v_first[i] - call.v[i]);
    }
  });
}
