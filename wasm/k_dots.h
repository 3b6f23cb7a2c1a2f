// The inner loops of a matrix product for the K-quants, in the interleaved order of k_quants.h.
#pragma once
#include "dots.h"
#include "k_quants.h"

// 256 activations that were rounded to 16 bits, and interleaved as the quants are.
struct KInput {
  i16x8 values[K_VECTORS];
  f32x4 sums[4];  // by quad, with a lane for each sub-block
};

// A block unpacked for a tile. A weight is scale × value + offset.
struct KWeights {
  i16x8 values[K_VECTORS];
  f32x4 scales[4], offsets[4];  // by quad, with a lane for each sub-block
};

// One quad's four bytes, as floats.
INLINE inline f32x4 quad_of(i8x16 bytes, int quad) {
  v128_t wide = quad < 2 ? wasm_i16x8_extend_low_i8x16((v128_t)bytes)
                         : wasm_i16x8_extend_high_i8x16((v128_t)bytes);
  if (quad % 2) return to_floats(wasm_i32x4_extend_high_i16x8(wide));
  return to_floats(wasm_i32x4_extend_low_i16x8(wide));
}

// As `stage_input`.
template <int sub_block>
float stage_k_input(const float* x, int columns, void* staged, int stride) {
  float largest = largest_size(x, columns), gain = INPUT_STEPS / largest;
  auto* out = (KInput*)staged;
  for (const float* end = x + columns; x < end; out += stride) {
    i16x8 ordered[K_VECTORS];
    KEEP_ROLLED for (int sub = 0; sub < K_BLOCK / sub_block; sub++) {
      f32x4 sum = 0;
      UNROLL for (int i = 0; i < sub_block / 8; i++, x += 8) {
        ordered[sub * sub_block / 8 + i] = round_eight(x, gain, sum);
      }
      ((float*)out->sums)[sub] = total(sum);
    }
    interleave_vectors<sub_block>(ordered, out->values);
  }
  return largest / INPUT_STEPS;
}

// `sum`, plus a block's products. `dots` are its quants' with `x`, by quad.
template <class Type>
INLINE inline f32x4 add_k_block(const Byte* block, const i32x4* dots, const KInput& x, f32x4 sum) {
  KHeader header = Type::header(block);
  f32x4 scaled = 0, minima = 0;
  UNROLL for (int quad = 0; quad < Type::quads; quad++) {
    f32x4 products = to_floats(dots[quad]);
    if (Type::has_minima) {
      minima = multiply_add(quad_of(header.minima, quad), x.sums[quad], minima);
    } else {
      products -= x.sums[quad] * float(Type::zero);
    }
    scaled = multiply_add(products, quad_of(header.scales, quad), scaled);
  }
  if (Type::has_minima) sum -= minima * header.dmin;
  return multiply_add(scaled, header.d, sum);
}

// As `dot_packed`. Rows go in step, and share each load of the activations.
template <class Type>
void dot_k_packed(const Byte* weights, int row_bytes, int rows, int blocks, const void* input,
                  float* sums) {
  constexpr int streams = 4;
  int apart = (rows + streams - 1) / streams;
  for (int first = 0; first < apart; first++) {
    auto row = [&](int stream) INLINE { return least(first + stream * apart, rows - 1); };
    const Byte* at[streams];
    UNROLL for (int s = 0; s < streams; s++) at[s] = weights + row(s) * row_bytes;
    volatile f32x4 sum[streams] = {};
    auto* x = (const KInput*)input;
    for (const KInput* end = x + blocks; x != end; x++) {
      i32x4 dots[streams][Type::quads] = {};
      UNROLL for (int vector = 0; vector < K_VECTORS; vector++) {
        UNROLL for (int s = 0; s < streams; s++) {
          i32x4& quad = dots[s][vector / Type::quad_vectors];
          quad += dot(Type::quants(at[s], vector), x->values[vector]);
          if (vector % 4 == 3) compute_now((f32x4)quad);
        }
      }
      UNROLL for (int s = 0; s < streams; s++) {
        sum[s] = add_k_block<Type>(at[s], dots[s], *x, sum[s]);
        at[s] += Type::size_bytes;
      }
    }
    UNROLL for (int s = 0; s < streams; s++) sums[row(s)] = total(sum[s]);
  }
}

// One row as `KWeights`, `stride` of them apart.
template <class Type>
void unpack_k_row(const Byte* weights, int blocks, void* unpacked, int stride) {
  auto* out = (KWeights*)unpacked;
  for (int block = 0; block < blocks; block++, weights += Type::size_bytes, out += stride) {
    KHeader header = Type::header(weights);
    UNROLL for (int quad = 0; quad < Type::quads; quad++) {
      out->scales[quad] = header.d * quad_of(header.scales, quad);
      if (Type::has_minima) out->offsets[quad] = -header.dmin * quad_of(header.minima, quad);
    }
    UNROLL for (int i = 0; i < K_VECTORS; i++) {
      out->values[i] = Type::quants(weights, i) - int16_t(Type::zero);
    }
  }
}

// As `dot_tile`. The sums stay in registers, as integers, through each quad.
template <int quads, bool has_offsets>
void dot_k_tile(const void* unpacked, const void* inputs, int blocks, Sums* sums, int first_row) {
  constexpr int quad_vectors = K_VECTORS / quads;
  auto* weights = (const KWeights*)unpacked;
  auto* tokens = (const KInput*)inputs;
  volatile f32x4 sum[TILE_ROWS][TILE_TOKENS] = {};
  for (int block = 0; block < blocks; block++, weights += TILE_ROWS, tokens += TILE_TOKENS) {
    KEEP_ROLLED for (int quad = 0; quad < quads; quad++) {
      i32x4 dots[TILE_ROWS][TILE_TOKENS] = {};
      const i16x8* w = weights->values + quad * quad_vectors;
      const i16x8* x = tokens->values + quad * quad_vectors;
      KEEP_ROLLED for (const i16x8* end = w + quad_vectors; w != end; w++, x++) {
        UNROLL for (int token = 0; token < TILE_TOKENS; token++) {
          UNROLL for (int row = 0; row < TILE_ROWS; row++) {
            // Fixed offsets from two pointers cost no instruction.
            dots[row][token] += dot(w[row * sizeof(KWeights) / 16], x[token * sizeof(KInput) / 16]);
          }
        }
      }
      UNROLL for (int row = 0; row < TILE_ROWS; row++) {
        f32x4 scale = weights[row].scales[quad], offset = weights[row].offsets[quad];
        UNROLL for (int token = 0; token < TILE_TOKENS; token++) {
          f32x4 added = multiply_add(to_floats(dots[row][token]), scale, sum[row][token]);
          if (has_offsets) added = multiply_add(tokens[token].sums[quad], offset, added);
          sum[row][token] = added;
        }
      }
    }
  }
  store_tile(sum, sums, first_row);
}
