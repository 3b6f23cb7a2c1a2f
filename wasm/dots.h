// The inner loops of a matrix product. A browser swaps in a function's optimised code only between
// calls, so each call does little.
#pragma once
#include "formats.h"

constexpr int PANEL_ROWS = 128;  // a matrix is read this many rows at a time
constexpr int TILE_ROWS = 2, TILE_TOKENS = 4;

using Sums = float[PANEL_ROWS];  // of one token

// 32 activations that were rounded to 16 bits, and the sum of each eight.
struct Rounded {
  i16x8 values[4];
  f32x4 sums;
};

// The activations that a group of weights meets.
Reals staged_for(Reals);
Rounded staged_for(Wholes);
template <class Group>
using Staged = decltype(staged_for(Group()));

template <bool has_offset>
INLINE inline f32x4 accumulate(const Wholes& weights, const Rounded& x, f32x4 sum) {
  i32x4 whole = (dot(weights.values[0], x.values[0]) + dot(weights.values[1], x.values[1])) +
                (dot(weights.values[2], x.values[2]) + dot(weights.values[3], x.values[3]));
  if (has_offset) sum = multiply_add(weights.offset, x.sums, sum);
  return multiply_add(to_floats(whole), weights.scale, sum);
}

template <bool>
INLINE inline f32x4 accumulate(const FineWholes& weights, const Rounded& x, f32x4 sum) {
  i32x4 first = dot(weights.values[0], x.values[0]) + dot(weights.values[1], x.values[1]);
  i32x4 second = dot(weights.values[2], x.values[2]) + dot(weights.values[3], x.values[3]);
  return multiply_add(to_floats(first) + to_floats(second), weights.scale, sum);
}

template <bool>
INLINE inline f32x4 accumulate(const Reals& weights, const Reals& x, f32x4 sum) {
  UNROLL for (int i = 0; i < 4; i++) sum = multiply_add(weights.values[i], x.values[i], sum);
  return sum;
}

// Packed rows against one token: the weights go from memory to the sum without a stop.
// Several rows at a time, and far apart: a processor fetches ahead in each page separately.
template <class Type>
void dot_packed(const Byte* weights, int row_bytes, int rows, int blocks, const void* input,
                float* sums) {
  constexpr int groups = Type::size / Type::Group::size;
  constexpr int streams = groups > 4 ? 2 : 4;  // the K types are slower to unpack than to fetch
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
  UNROLL for (int token = 0; token < TILE_TOKENS; token++) {
    UNROLL for (int row = 0; row < TILE_ROWS; row++) {
      sums[token][first_row + row] = total(sum[row][token]);
    }
  }
}
