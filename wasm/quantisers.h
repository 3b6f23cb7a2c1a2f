// Floats to the types that weights take at load, bit for bit as formats/quantisers.py does it.
#pragma once
#include "formats.h"
#include "threads.h"

struct Encode {
  Byte* out;            // [rows, row_bytes]
  const float* values;  // [rows, columns], all finite
  int columns;
};

// A row's last block is padded with its last value, which moves no scale.
template <class Type>
INLINE inline void encode_blocks(const Encode& call, int rows, auto encode) {
  int row_bytes = (call.columns + Type::size - 1) / Type::size * Type::size_bytes;
  share_each(rows, 8 * call.columns, [&](int row) {
    Byte* out = call.out + row * row_bytes;
    const float* values = call.values + row * call.columns;
    for (int left = call.columns; left > 0; left -= Type::size, values += Type::size) {
      float padded[Type::size];
      if (left < Type::size) {
        KEEP_ROLLED for (int i = 0; i < Type::size; i++) { padded[i] = values[least(i, left - 1)]; }
      }
      encode(left < Type::size ? padded : values, out);
      out += Type::size_bytes;
    }
  });
}

struct Range {
  float lowest, highest;
};

INLINE inline Range range_of(const float* values, int count) {
  f32x4 low = load<f32x4>(values), high = low;
  KEEP_ROLLED for (int i = 4; i < count; i += 4) {
    low = least(low, load<f32x4>(values + i));
    high = most(high, load<f32x4>(values + i));
  }
  return {least(least(low.x, low.y), least(low.z, low.w)),
          most(most(high.x, high.y), most(high.z, high.w))};
}

// Sixteen numbers from 0 to 255, which `four(index)` gives four at a time.
INLINE inline u8x16 narrowed(auto four) {
  v128_t low = wasm_i16x8_narrow_i32x4((v128_t)four(0), (v128_t)four(4));
  v128_t high = wasm_i16x8_narrow_i32x4((v128_t)four(8), (v128_t)four(12));
  return (u8x16)wasm_u8x16_narrow_i16x8(low, high);
}

__attribute__((noinline)) static void int8_block(const float* values, Byte* out) {
  Range range = range_of(values, formats::INT8::size);
  Lanes<uint16_t, 2> ends = {to_half(range.lowest), to_half(range.highest)};
  store(out, ends);
  float low = HALVES[ends.x], high = HALVES[ends.y];
  float steps = 255 / (high == low ? 1 : high - low);
  KEEP_ROLLED for (int first = 0; first < formats::INT8::size; first += 16) {
    store(out + 4 + first, narrowed([&](int i) INLINE {
            f32x4 exact = (load<f32x4>(values + first + i) - low) * steps;
            return (i32x4)(least(most(exact, f32x4(0)), f32x4(255)) + ROUNDER) & 255;
          }));
  }
}

__attribute__((noinline)) static void levels_block(const LevelTable& table, const float* values,
                                                   Byte* out) {
  Range range = range_of(values, formats::NF4::size);
  uint16_t half = to_half(__builtin_fabsf(most(-range.lowest, range.highest)));
  store(out, half);
  float size = half ? HALVES[half] : 1;
  KEEP_ROLLED for (int first = 0; first < formats::NF4::size; first += 16) {
    u16x8 pairs = (u16x8)narrowed([&](int i) INLINE {
      f32x4 scaled = load<f32x4>(values + first + i) / size;
      i32x4 index = 0;
      UNROLL for (float midpoint : table.midpoints) index -= scaled > midpoint;  // true is −1
      return index;
    });
    store(out + 2 + first / 2, __builtin_convertvector(pairs | pairs >> 4, Lanes<uint8_t, 8>));
  }
}

__attribute__((noinline)) static void halves_row(const float* values, int count, uint16_t* out) {
  VECTORISE for (int i = 0; i < count; i++) out[i] = to_half(values[i]);
}

static void encode_F16(const Encode& call, int rows) {
  share_each(rows, 8 * call.columns, [&](int row) {
    int at = row * call.columns;
    halves_row(call.values + at, call.columns, (uint16_t*)call.out + at);
  });
}

static void encode_INT8(const Encode& call, int rows) {
  encode_blocks<formats::INT8>(call, rows, int8_block);
}

static void encode_NF4(const Encode& call, int rows) {
  encode_blocks<formats::NF4>(call, rows, [](const float* values, Byte* out) {
    levels_block(LEVEL_TABLES[0], values, out);
  });
}

static void encode_SF4(const Encode& call, int rows) {
  encode_blocks<formats::SF4>(call, rows, [](const float* values, Byte* out) {
    levels_block(LEVEL_TABLES[1], values, out);
  });
}
