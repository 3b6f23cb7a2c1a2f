// The kernels that read a packed matrix: its product with some tokens, and its rows as floats.
#pragma once
#include "dots.h"
#include "k_dots.h"
#include "threads.h"

// The inner loops of a product with one weight type. They see a row as a run of equal pieces.
struct ProductLoops {
  int piece;                        // the columns in each
  int input_bytes, unpacked_bytes;  // a piece of a staged token, and of an unpacked row
  decltype(&stage_input<formats::F32>) stage;
  decltype(&dot_packed<formats::F32>) dot;
  decltype(&unpack_row<formats::F32>) unpack;
  decltype(&dot_tile<FloatGroup, false>) tile;
};

template <class Type>
constexpr bool is_k_quant = requires { Type::quads; };

template <class Type>
constexpr ProductLoops product_loops() {
  if constexpr (is_k_quant<Type>) {
    return {K_BLOCK,
            sizeof(KInput),
            sizeof(KWeights),
            stage_k_input<Type::sub_block>,
            dot_k_packed<Type>,
            unpack_k_row<Type>,
            dot_k_tile<Type::quads, Type::has_minima>};
  } else {
    using Group = typename Type::Group;
    return {Group::size,
            sizeof(Staged<Group>),
            sizeof(Group),
            stage_input<Type>,
            dot_packed<Type>,
            unpack_row<Type>,
            dot_tile<Group, Type::has_offset>};
  }
}

// What a kernel needs of a weight type. Python finds one under the name of its DType.
struct WeightType {
  int block, group;  // the values in each
  float unit;
  decltype(&unpack_row<formats::F32>) unpack;  // into groups, in the order of the columns
  ProductLoops product;
  // Between a file's block and the form in which it is held. Null if the two are the same.
  void (*interleave)(Byte* block), (*deinterleave)(Byte* block);

  bool is_quantised() const { return group == IntegerGroup::size; }
};

template <class Type>
constexpr WeightType weight_type() {
  WeightType type{Type::size, Type::Group::size, Type::unit, unpack_row<Type>,
                  product_loops<Type>()};
  if constexpr (is_k_quant<Type>) {
    type.interleave = interleave_block<Type>;
    type.deinterleave = deinterleave_block<Type>;
  }
  return type;
}

template <class Type>
constexpr WeightType type_of = weight_type<Type>();

// A packed matrix, whose values are all multiplied by `scale`.
// A row of floats is read in whole groups, so up to 15 values past its end. They meet activations
// of zero and must be finite: the next row is, and Python puts zeros after the last.
struct Matrix {
  const WeightType* type;
  const Byte* weights;
  int rows, columns, row_bytes;
  float scale;

  int blocks() const { return (columns + type->block - 1) / type->block; }
  const Byte* row(int index) const { return weights + uint32_t(index) * row_bytes; }
};

// Changes the first rows of a matrix in place: from the file's form to the one that the other
// kernels read, or back.
struct Rearrange {
  Matrix matrix;
};

static void rearrange(const Matrix& matrix, int rows, void (*change)(Byte* block)) {
  if (!change) return;
  int blocks = matrix.blocks(), block_bytes = matrix.row_bytes / blocks;
  share_each(rows, 2 * matrix.columns, [&](int row) {
    for (int block = 0; block < blocks; block++)
      change((Byte*)matrix.row(row) + block * block_bytes);
  });
}

static void interleave(const Rearrange& call, int rows) {
  rearrange(call.matrix, rows, call.matrix.type->interleave);
}

static void deinterleave(const Rearrange& call, int rows) {
  rearrange(call.matrix, rows, call.matrix.type->deinterleave);
}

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
  Byte* scratch;  // rows of floats, padded to whole blocks: BATCH_TOKENS, and BAND_ROWS a thread
};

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

// The product for at most BATCH_TOKENS tokens.
// Tokens go through tiles, for which each weight is unpacked once. The few that fill no tile go
// through the packed rows, while the panel is in the cache.
static void multiply_batch(const Product& call, int first_token, int tokens) {
  const Matrix& matrix = call.matrix;
  const ProductLoops& loops = matrix.type->product;
  int blocks = matrix.blocks(), pieces = blocks * matrix.type->block / loops.piece;
  int tiled = tokens - tokens % TILE_TOKENS;
  auto inputs = [&](int token) { return call.scratch + token * pieces * loops.input_bytes; };

  float factors[BATCH_TOKENS];
  // By tiles, since their tokens lie in turn in the same cache lines.
  int tiles = (tokens + TILE_TOKENS - 1) / TILE_TOKENS;
  share(tiles, 4 * matrix.columns * least(tokens, TILE_TOKENS), [&](Share mine) {
    int end = least(tokens, mine.end * TILE_TOKENS);
    for (int token = mine.first * TILE_TOKENS; token < end; token++) {
      int stride = token < tiled ? TILE_TOKENS : 1, place = token % stride;
      const float* x = call.x + (first_token + token) * matrix.columns;
      Byte* to = inputs(token - place) + place * loops.input_bytes;
      factors[token] = loops.stage(x, matrix.columns, to, stride);
    }
  });

  int bands = (matrix.rows + BAND_ROWS - 1) / BAND_ROWS;
  share(bands, BAND_ROWS * matrix.columns * tokens, [&](Share mine) {
    // Where a row of this thread's band is unpacked. A tile's rows alternate, piece by piece.
    auto unpacked = [&](int row) {
      int place = row % TILE_ROWS, tile_start = mine.thread * BAND_ROWS + row - place;
      return inputs(tokens) + (tile_start * pieces + place) * loops.unpacked_bytes;
    };
    Sums sums[BATCH_TOKENS];
    int end = least(matrix.rows, mine.end * BAND_ROWS);
    for (int first_row = mine.first * BAND_ROWS; first_row < end; first_row += PANEL_ROWS) {
      int rows = least(PANEL_ROWS, end - first_row);
      // A band stays in the cache while the tokens pass, which may be too many to stay there.
      for (int band = 0; tiled && band < rows; band += BAND_ROWS) {
        for (int row = 0; row < BAND_ROWS; row++) {
          const Byte* weights = matrix.row(first_row + least(band + row, rows - 1));
          loops.unpack(weights, blocks, unpacked(row), TILE_ROWS);
        }
        for (int token = 0; token < tiled; token += TILE_TOKENS) {
          for (int row = 0; row < BAND_ROWS && band + row < rows; row += TILE_ROWS) {
            loops.tile(unpacked(row), inputs(token), pieces, sums + token, band + row);
          }
        }
      }
      for (int token = tiled; token < tokens; token++) {
        loops.dot(matrix.row(first_row), matrix.row_bytes, rows, blocks, inputs(token),
                  sums[token]);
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

__attribute__((noinline)) static void take_row(const Take& call, int index, float* out,
                                               int thread) {
  const Matrix& matrix = call.matrix;
  float scale = matrix.scale, unit = matrix.type->unit;
  Byte* unpacked = call.scratch + thread * matrix.blocks() * matrix.type->block * sizeof(float);
  matrix.type->unpack(matrix.row(index), matrix.blocks(), unpacked, 1);
  if (!matrix.type->is_quantised()) {
    auto* values = (const float*)unpacked;
    VECTORISE for (int i = 0; i < matrix.columns; i++) out[i] = values[i] * unit * scale;
    return;
  }
  auto* group = (const IntegerGroup*)unpacked;
  for (int left = matrix.columns; left > 0;
       left -= IntegerGroup::size, out += IntegerGroup::size, group++) {
    for (int i = 0; i < least(left, IntegerGroup::size); i++) {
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
