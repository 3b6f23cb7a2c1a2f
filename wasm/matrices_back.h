// The derivative of a product. It reads the same packed rows, and sums down their columns.
#pragma once
#include "matrices.h"

// d_x = d_out · matrix + add. With `d_matrix`, d_outᵀ x is added to that.
struct ProductBack {
  Matrix matrix;
  float* d_x;          // [tokens, matrix.columns]
  const float* d_out;  // [tokens, matrix.rows]
  const float *add, *x;
  float* d_matrix;
};

constexpr int PANEL_FLOATS = 4096;  // unpacked at a time, to stay in the nearest cache
constexpr int STRIP_COLUMNS = 64;   // threads take a matrix in strips of these, or of one block

// `count` weights of a row from `first` on, as floats, in whole blocks.
static void unpack_floats(const Matrix& matrix, int row, int first, int count, float* out) {
  const WeightType& type = *matrix.type;
  int blocks = (count + type.block - 1) / type.block;
  if (!type.is_quantised()) {
    type.unpack(matrix.row(row) + first * (matrix.row_bytes / matrix.columns), blocks, out, 1);
    float unit = type.unit, scale = matrix.scale;
    if (unit == 1 && scale == 1) return;
    VECTORISE for (int i = 0; i < count; i++) out[i] = out[i] * unit * scale;
    return;
  }
  IntegerGroup groups[formats::Q4_K::size / IntegerGroup::size];
  int block_bytes = matrix.row_bytes / matrix.blocks();
  type.unpack(matrix.row(row) + first / type.block * block_bytes, blocks, groups, 1);
  for (const IntegerGroup* group = groups; count > 0; count -= IntegerGroup::size, group++) {
    f32x4 scale = group->scale * matrix.scale, offset = group->offset * matrix.scale;
    UNROLL for (int i = 0; i < 4; i++, out += 8) {
      auto values = (v128_t)group->values[i];
      store(out, multiply_add(to_floats(wasm_i32x4_extend_low_i16x8(values)), scale, offset[i]));
      store(out + 4,
            multiply_add(to_floats(wasm_i32x4_extend_high_i16x8(values)), scale, offset[i]));
    }
  }
}

// Rows of floats, `stride` apart.
struct Rows {
  float* first;
  int stride;
  float* operator[](int row) const { return first + row * stride; }
};

// out[n] += Σ factors[n × apart + i × step] · rows[i], for n < count and i < depth.
__attribute__((noinline)) static void add_rows(Rows out, int count, const float* factors, int apart,
                                               int step, Rows rows, int depth, int columns) {
  int vectorised = columns - columns % 8;
  for (int first = 0; first < count; first += 4) {
    float* to[4];
    const float* from[4];
    UNROLL for (int n = 0; n < 4; n++) {  // past the last row, that row is done again
      to[n] = out[least(first + n, count - 1)];
      from[n] = factors + least(first + n, count - 1) * apart;
    }
    for (int column = 0; column < vectorised; column += 8) {
      f32x4 low[4], high[4];
      UNROLL for (int n = 0; n < 4; n++) {
        low[n] = load<f32x4>(to[n] + column), high[n] = load<f32x4>(to[n] + column + 4);
      }
      const float* row = rows.first + column;
      KEEP_ROLLED for (int at = 0, end = depth * step; at != end; at += step, row += rows.stride) {
        f32x4 left = load<f32x4>(row), right = load<f32x4>(row + 4);
        UNROLL for (int n = 0; n < 4; n++) {
          low[n] = multiply_add(left, from[n][at], low[n]);
          high[n] = multiply_add(right, from[n][at], high[n]);
        }
      }
      UNROLL for (int n = 0; n < 4; n++) {
        store(to[n] + column, low[n]), store(to[n] + column + 4, high[n]);
      }
    }
  }
  for (int column = vectorised; column < columns; column++) {
    for (int n = 0; n < count; n++) {
      float sum = 0;
      KEEP_ROLLED for (int i = 0; i < depth; i++) sum +=
          factors[n * apart + i * step] * rows[i][column];
      out[n][column] += sum;
    }
  }
}

static void product_back(const ProductBack& call, int tokens) {
  const Matrix& matrix = call.matrix;
  int strip = most(STRIP_COLUMNS, matrix.type->block), depth = PANEL_FLOATS / strip;
  int strips = (matrix.columns + strip - 1) / strip;
  share_each(
      strips, least(int64_t(strip) * matrix.rows * tokens, int64_t(INT32_MAX / 2)), [&](int n) {
        int first = n * strip, columns = least(strip, matrix.columns - first);
        auto part = [&](const float* value) { return Rows{(float*)value + first, matrix.columns}; };
        for (int token = 0; token < tokens; token++) {
          float *d_x = part(call.d_x)[token], *add = part(call.add)[token];
          for (int i = 0; i < columns; i++) d_x[i] = call.add ? add[i] : 0;
        }
        alignas(16) float floats[PANEL_FLOATS];
        Rows panel{floats, strip};
        for (int row = 0; row < matrix.rows; row += depth) {
          int rows = least(depth, matrix.rows - row);
          for (int i = 0; i < rows; i++) unpack_floats(matrix, row + i, first, columns, panel[i]);
          add_rows(part(call.d_x), tokens, call.d_out + row, matrix.rows, 1, panel, rows, columns);
        }
        if (!call.d_matrix) return;
        add_rows(part(call.d_matrix), matrix.rows, call.d_out, 1, matrix.rows, part(call.x), tokens,
                 columns);
      });
}
