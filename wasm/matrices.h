// The kernels that read a packed matrix: its product with some tokens, and its rows as floats.
#pragma once
#include "dots.h"
#include "threads.h"

// What a kernel needs of a weight type. Python finds one under the name of its DType.
struct WeightType {
  int block, group;  // the values in each
  float unit;
  decltype(&dot_packed<formats::F32>) dot;
  decltype(&unpack_row<formats::F32>) unpack;
  decltype(&dot_tile<Reals, false>) tile;

  bool is_quantised() const { return group == Wholes::size; }
};

template <class Type>
constexpr WeightType type_of = {Type::size,       Type::Group::size,
                                Type::unit,       dot_packed<Type>,
                                unpack_row<Type>, dot_tile<typename Type::Group, Type::has_offset>};

// A row of floats is read in whole groups, so up to 15 values past its end. They meet activations
// of zero and must be finite: the next row is, and Python puts zeros after the last.
struct Matrix {
  const WeightType* type;
  const Byte* weights;
  int rows, columns, row_bytes;
  float scale;

  int blocks() const { return (columns + type->block - 1) / type->block; }
  int groups() const { return blocks() * type->block / type->group; }
  const Byte* row(int index) const { return weights + uint32_t(index) * row_bytes; }
};

using Activation = void (*)(Sums values, int count);

template <float function(float)>
void activate(Sums values, int count) {
  VECTORISE for (int i = 0; i < count; i++) values[i] = function(values[i]);
}

constexpr int BATCH_TOKENS = 64;
constexpr int BAND_ROWS = 8;  // threads take a matrix in bands

// out = activation(matrix x + bias) ⊙ gate + add. Any of bias, gate and add may be null.
struct Product {
  Matrix matrix;
  float* out;      // [tokens, matrix.rows], and may be `add`
  const float* x;  // [tokens, matrix.columns]
  Activation activation;
  const float *bias, *gate, *add;
  Byte* scratch;  // rows of floats, padded to whole blocks: BATCH_TOKENS, and TILE_ROWS a thread
};

// Calls `use(group, values)` on each group of `size` values of x, with zeros past its end.
template <int size>
INLINE inline void each_group(const float* x, int count, int groups, auto use) {
  for (int group = 0; group < groups; group++, x += size, count -= size) {
    float padded[size];
    if (count < size) {
      KEEP_ROLLED for (int i = 0; i < size; i++) padded[i] = i < count ? x[i] : 0;
    }
    use(group, count < size ? padded : x);
  }
}

// Each stages one token for the inner loops, and returns the factor that its sums will lack.

static float stage_reals(const float* x, const Matrix& matrix, Reals* out, int stride) {
  // Unpacked f16 weights are tiny, and their products must not underflow.
  float gain = matrix.type->unit == 1 ? 1 : 0x1p48f;
  each_group<16>(x, matrix.columns, matrix.groups(), [&](int group, const float* values) INLINE {
    UNROLL for (int i = 0; i < 4; i++) {
      out[group * stride].values[i] = load<f32x4>(values + 4 * i) * gain;
    }
  });
  return matrix.type->unit / gain;
}

static float stage_rounded(const float* x, const Matrix& matrix, Rounded* out, int stride) {
  // Compared as integers, a NaN is the largest value, so it reaches every sum through the factor.
  int32_t bits = bits_as<int32_t>(1e-30f);
  VECTORISE for (int i = 0; i < matrix.columns; i++) {
    bits = most(bits, bits_as<int32_t>(x[i]) & 0x7FFFFFFF);
  }
  float largest = bits_as<float>(bits), gain = 32767 / largest;
  each_group<32>(x, matrix.columns, matrix.groups(), [&](int group, const float* values) INLINE {
    UNROLL for (int i = 0; i < 4; i++) {
      f32x4 low = load<f32x4>(values + 8 * i) * gain + ROUNDER;
      f32x4 high = load<f32x4>(values + 8 * i + 4) * gain + ROUNDER;
      out[group * stride].values[i] =
          __builtin_shufflevector((i16x8)low, (i16x8)high, 0, 2, 4, 6, 8, 10, 12, 14);
      out[group * stride].sums[i] = total((low - ROUNDER) + (high - ROUNDER));
    }
  });
  return largest / 32767;
}

// From one token's sums over a panel to its outputs.
__attribute__((noinline)) static void finish(const Product& call, Sums sums, float factor,
                                             int token, int first_row, int rows) {
  int at = token * call.matrix.rows + first_row;
  VECTORISE for (int i = 0; i < rows; i++) sums[i] *= factor;
  if (call.bias) VECTORISE for (int i = 0; i < rows; i++) sums[i] += call.bias[first_row + i];
  call.activation(sums, rows);
  if (call.gate) VECTORISE for (int i = 0; i < rows; i++) sums[i] *= call.gate[at + i];
  if (call.add) VECTORISE for (int i = 0; i < rows; i++) sums[i] += call.add[at + i];
  VECTORISE for (int i = 0; i < rows; i++) call.out[at + i] = sums[i];
}

// Tokens go through tiles, for which each weight is unpacked once. The few that fill no tile go
// through the packed rows, while the panel is in the cache.
static void multiply_batch(const Product& call, int first_token, int tokens) {
  const Matrix& matrix = call.matrix;
  const WeightType& type = *matrix.type;
  int blocks = matrix.blocks(), groups = matrix.groups();
  int input_bytes = type.is_quantised() ? sizeof(Rounded) : sizeof(Reals);
  int group_bytes = type.is_quantised() ? sizeof(Wholes) : sizeof(Reals);
  int tiled = tokens - tokens % TILE_TOKENS;
  auto inputs = [&](int token) { return call.scratch + token * groups * input_bytes; };

  float factors[BATCH_TOKENS];
  // By tiles, since their tokens lie in turn in the same cache lines.
  int tiles = (tokens + TILE_TOKENS - 1) / TILE_TOKENS;
  share(tiles, 4 * matrix.columns * least(tokens, TILE_TOKENS), [&](Share mine) {
    int end = least(tokens, mine.end * TILE_TOKENS);
    for (int token = mine.first * TILE_TOKENS; token < end; token++) {
      int stride = token < tiled ? TILE_TOKENS : 1, place = token % stride;
      const float* x = call.x + (first_token + token) * matrix.columns;
      Byte* to = inputs(token - place) + place * input_bytes;
      factors[token] = type.is_quantised() ? stage_rounded(x, matrix, (Rounded*)to, stride)
                                           : stage_reals(x, matrix, (Reals*)to, stride);
    }
  });

  int bands = (matrix.rows + BAND_ROWS - 1) / BAND_ROWS;
  share(bands, BAND_ROWS * matrix.columns * tokens, [&](Share mine) {
    Byte* unpacked = inputs(tokens) + mine.thread * TILE_ROWS * groups * group_bytes;
    Sums sums[BATCH_TOKENS];
    int end = least(matrix.rows, mine.end * BAND_ROWS);
    for (int first_row = mine.first * BAND_ROWS; first_row < end; first_row += PANEL_ROWS) {
      int rows = least(PANEL_ROWS, end - first_row);
      for (int row = 0; tiled && row < rows; row += TILE_ROWS) {
        for (int i = 0; i < TILE_ROWS; i++) {
          const Byte* weights = matrix.row(first_row + least(row + i, rows - 1));
          type.unpack(weights, blocks, unpacked + i * group_bytes, TILE_ROWS);
        }
        for (int token = 0; token < tiled; token += TILE_TOKENS) {
          type.tile(unpacked, inputs(token), groups, sums + token, row);
        }
      }
      for (int token = tiled; token < tokens; token++) {
        type.dot(matrix.row(first_row), matrix.row_bytes, rows, blocks, inputs(token), sums[token]);
      }
      for (int token = 0; token < tokens; token++) {
        float factor = factors[token] * matrix.scale;
        finish(call, sums[token], factor, first_token + token, first_row, rows);
      }
    }
  });
}

static void product(const Product& call, int tokens) {
  for (int first = 0; first < tokens; first += BATCH_TOKENS) {
    multiply_batch(call, first, least(BATCH_TOKENS, tokens - first));
  }
}

// out = matrix[tokens], or its first rows if `tokens` is null. An index past its rows is skipped.
struct Take {
  Matrix matrix;
  float* out;  // [rows, matrix.columns]
  const uint32_t* tokens;
  Byte* scratch;  // a row of floats a thread, padded to whole blocks
};

__attribute__((noinline)) static void take_row(const Take& call, int index, float* out, int thread) {
  const Matrix& matrix = call.matrix;
  float scale = matrix.scale, unit = matrix.type->unit;
  Byte* unpacked = call.scratch + thread * matrix.blocks() * matrix.type->block * sizeof(float);
  matrix.type->unpack(matrix.row(index), matrix.blocks(), unpacked, 1);
  if (!matrix.type->is_quantised()) {
    auto* values = (const float*)unpacked;
    VECTORISE for (int i = 0; i < matrix.columns; i++) out[i] = values[i] * unit * scale;
    return;
  }
  auto* group = (const Wholes*)unpacked;
  for (int left = matrix.columns; left > 0; left -= Wholes::size, out += Wholes::size, group++) {
    for (int i = 0; i < least(left, Wholes::size); i++) {
      out[i] = (group->scale.x * group->values[i / 8][i % 8] + group->offset[i / 8]) * scale;
    }
  }
}

static void take(const Take& call, int rows) {
  share(rows, 4 * call.matrix.columns, [&](Share mine) {
    for (int row = mine.first; row < mine.end; row++) {
      uint32_t index = call.tokens ? call.tokens[row] : row;
      if (index >= uint32_t(call.matrix.rows)) continue;
      take_row(call, index, call.out + row * call.matrix.columns, mine.thread);
    }
  });
}
