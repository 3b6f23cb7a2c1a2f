// The inner loops of a matrix product. A browser swaps in a function's optimised code only between
// calls, so each call does little.
#pragma once
#include "formats.h"

constexpr int PANEL_ROWS = 128;  // a matrix is read this many rows at a time
constexpr int TILE_ROWS = 2, TILE_TOKENS = 4;

using Sums = float[PANEL_ROWS];  // of one token

// 32 activations that were rounded to 16 bits, and the sum of each eight.
struct RoundedInput {
  i16x8 values[4];
  f32x4 sums;
};

// The activations that a group of weights meets.
FloatGroup staged_for(FloatGroup);
RoundedInput staged_for(IntegerGroup);
template <class Group>
using Staged = decltype(staged_for(Group()));

// Before quantised weights, a token's activations are rounded to this many steps of their largest.
constexpr int INPUT_STEPS = 32767;

// The largest absolute value, which is never zero. A NaN counts as the largest, and so reaches
// every sum through the token's factor.
INLINE inline float largest_size(const float* x, int count) {
  int32_t bits = bits_as<int32_t>(1e-30f);
  VECTORISE for (int i = 0; i < count; i++) bits = most(bits, bits_as<int32_t>(x[i]) & 0x7FFFFFFF);
  return bits_as<float>(bits);
}

// Eight values times `gain`, rounded to 16 bits. They are also added to the lanes of `sum`.
INLINE inline i16x8 round_eight(const float* x, float gain, f32x4& sum) {
  f32x4 low = load<f32x4>(x) * gain + ROUNDER, high = load<f32x4>(x + 4) * gain + ROUNDER;
  sum += (low - ROUNDER) + (high - ROUNDER);
  return __builtin_shufflevector((i16x8)low, (i16x8)high, 0, 2, 4, 6, 8, 10, 12, 14);
}

// Calls `use(group, values)` on each group of a row that `Type` meets, with zeros past its end.
template <class Type>
INLINE inline void each_input_group(const float* x, int columns, auto use) {
  constexpr int size = Type::Group::size;
  int groups = (columns + Type::size - 1) / Type::size * (Type::size / size);
  for (int group = 0, left = columns; group < groups; group++, x += size, left -= size) {
    float padded[size];
    if (left < size) {
      KEEP_ROLLED for (int i = 0; i < size; i++) padded[i] = i < left ? x[i] : 0;
    }
    use(group, left < size ? padded : x);
  }
}

// Puts one token's activations in the form that the inner loops read, with its groups `stride`
// apart. Returns the factor that its sums will lack.
template <class Type>
float stage_input(const float* x, int columns, void* staged, int stride) {
  auto* out = (Staged<typename Type::Group>*)staged;
  if constexpr (Type::Group::size == FloatGroup::size) {
    // Unpacked f16 weights are tiny, and their products must not underflow.
    constexpr float gain = Type::unit == 1 ? 1 : 0x1p48f;
    each_input_group<Type>(x, columns, [&](int group, const float* values) INLINE {
      UNROLL for (int i = 0; i < 4; i++) {
        out[group * stride].values[i] = load<f32x4>(values + 4 * i) * gain;
      }
    });
    return Type::unit / gain;
  } else {
    float largest = largest_size(x, columns), gain = INPUT_STEPS / largest;
    each_input_group<Type>(x, columns, [&](int group, const float* values) INLINE {
      UNROLL for (int i = 0; i < 4; i++) {
        f32x4 sum = 0;
        out[group * stride].values[i] = round_eight(values + 8 * i, gain, sum);
        out[group * stride].sums[i] = total(sum);
      }
    });
    return largest / INPUT_STEPS;
  }
}

// Each adds the products of a group of weights and its activations to the lanes of `sum`.

template <bool has_offset>
INLINE inline f32x4 accumulate(const IntegerGroup& weights, const RoundedInput& x, f32x4 sum) {
  i32x4 products = (dot(weights.values[0], x.values[0]) + dot(weights.values[1], x.values[1])) +
                   (dot(weights.values[2], x.values[2]) + dot(weights.values[3], x.values[3]));
  if (has_offset) sum = multiply_add(weights.offset, x.sums, sum);
  return multiply_add(to_floats(products), weights.scale, sum);
}

template <bool>
INLINE inline f32x4 accumulate(const FineIntegerGroup& weights, const RoundedInput& x, f32x4 sum) {
  i32x4 first = dot(weights.values[0], x.values[0]) + dot(weights.values[1], x.values[1]);
  i32x4 second = dot(weights.values[2], x.values[2]) + dot(weights.values[3], x.values[3]);
  return multiply_add(to_floats(first) + to_floats(second), weights.scale, sum);
}

template <bool>
INLINE inline f32x4 accumulate(const FloatGroup& weights, const FloatGroup& x, f32x4 sum) {
  UNROLL for (int i = 0; i < 4; i++) sum = multiply_add(weights.values[i], x.values[i], sum);
  return sum;
}

// Packed rows against one token: the weights go from memory to the sum without a stop.
// Several rows at a time, and far apart: a processor fetches ahead in each page separately.
template <class Type>
void dot_packed(const Byte* weights, int row_bytes, int rows, int blocks, const void* input,
                float* sums) {
  constexpr int groups = Type::size / Type::Group::size;
  constexpr int streams = groups > 4 ? 2 : 4;  // long blocks are slower to unpack than to fetch
  int apart = (rows + streams - 1) / streams;
  for (int first = 0; first < apart; first++) {
    const Byte* at[streams];
    f32x4 sum[streams][2] = {};  // several, so that no addition waits for the last
    auto row = [&](int stream) INLINE { return least(first + stream * apart, rows - 1); };
    UNROLL for (int s = 0; s < streams; s++) at[s] = weights + row(s) * row_bytes;
    auto* inputs = (const Staged<typename Type::Group>*)input;
    for (auto* end = inputs + blocks * groups; inputs != end; inputs += groups) {
      UNROLL for (int s = 0; s < streams; s++) {
        auto* x = inputs;
        int turn = 0;
        Type::unpack(at[s], [&](const auto& group) INLINE {
          sum[s][turn] = accumulate<Type::has_offset>(group, *x++, sum[s][turn]);
          turn ^= streams == 2;
        });
        at[s] += Type::size_bytes;
      }
    }
    UNROLL for (int s = 0; s < streams; s++) sums[row(s)] = total(sum[s][0] + sum[s][1]);
  }
}

// One row as groups, `stride` groups apart.
template <class Type>
void unpack_row(const Byte* weights, int blocks, void* unpacked, int stride) {
  auto* out = (typename Type::Group*)unpacked;
  for (int block = 0; block < blocks; block++, weights += Type::size_bytes) {
    Type::unpack(weights, [&](const auto& group) INLINE {
      *out = group;
      out += stride;
    });
  }
}

// Adds up the lanes of a tile's sums, and puts them in their places in the panel.
INLINE inline void store_tile(const auto& tile, Sums* sums, int first_row) {
  UNROLL for (int token = 0; token < TILE_TOKENS; token++) {
    UNROLL for (int row = 0; row < TILE_ROWS; row++) {
      sums[token][first_row + row] = total(tile[row][token]);
    }
  }
}

// A tile: unpacked rows, [groups, TILE_ROWS], against tokens, [groups, TILE_TOKENS].
template <class Group, bool has_offset>
void dot_tile(const void* unpacked, const void* inputs, int groups, Sums* sums, int first_row) {
  auto* weights = (const Group*)unpacked;
  auto* tokens = (const Staged<Group>*)inputs;
  // In memory, which keeps the steps in this order. wasmtime would do every load first, and spill.
  volatile f32x4 sum[TILE_ROWS][TILE_TOKENS] = {};
  for (const Group* end = weights + groups * TILE_ROWS; weights != end; weights += TILE_ROWS) {
    Group rows[TILE_ROWS] = {weights[0], weights[1]};
    UNROLL for (int token = 0; token < TILE_TOKENS; token++) {
      auto x = tokens[token];
      UNROLL for (int row = 0; row < TILE_ROWS; row++) {
        sum[row][token] = accumulate<has_offset>(rows[row], x, sum[row][token]);
      }
    }
    tokens += TILE_TOKENS;
  }
  store_tile(sum, sums, first_row);
}
