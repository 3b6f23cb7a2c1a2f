// How each weight type unpacks into registers: `unpack(block, use)` calls `use` with each group of
// the block in turn. py/rwkv_web/formats/{blocks,quantisers}.py describe the same layouts.
// The K-quants are in k_quants.h.
#pragma once
#include "maths.h"

// 16 unpacked weights of a float type.
struct FloatGroup {
  static constexpr int size = 16;
  f32x4 values[4];
};

// 32 unpacked weights of a quantised type, each scale × value + offset. No value passes ±8191, so
// that eight products with 16-bit activations fit a 32-bit lane.
struct IntegerGroup {
  static constexpr int size = 32;
  i16x8 values[4];
  f32x4 scale;   // the same in every lane
  f32x4 offset;  // a lane for each vector of values
};

// The same with values of up to ±16383, of whose products only four fit.
struct FineIntegerGroup : IntegerGroup {};

// What every weight type states: a block of `values` weights takes `bytes`, and unpacks into
// groups.
template <class Unpacked, int values, int bytes, bool offset = false>
struct Block {
  using Group = Unpacked;
  static constexpr int size = values, size_bytes = bytes;
  static constexpr bool has_offset = offset;
  static constexpr float unit = 1;  // a factor that unpacked weights still lack
};

// The 16 levels of NF4 or SF4.
struct LevelTable {
  u8x16 low_bytes, high_bytes;  // of each level, in steps
  float step, midpoints[15];
};

// `start` fills these. Looking a scale up leaves the vector units free for the weights.
inline float HALVES[1 << 16];
inline LevelTable LEVEL_TABLES[2];

namespace formats {

INLINE inline f32x4 half_at(const Byte* at) { return HALVES[load<uint16_t>(at)]; }

// Eight bytes, a lane each.
INLINE inline u16x8 widen(const Byte* at) { return (u16x8)wasm_u16x8_load8x8(at); }

// The low halves of 16 bytes, then their high halves.
INLINE inline IntegerGroup nibbles(const Byte* at, f32x4 scale, f32x4 offset = 0) {
  u16x8 a = widen(at), b = widen(at + 8);
  return {{(i16x8)(a & 15), (i16x8)(b & 15), (i16x8)(a >> 4), (i16x8)(b >> 4)}, scale, offset};
}

// Two vectors' lanes in turn: those of their first halves, or of their second.
INLINE inline u8x16 zip(u8x16 a, u8x16 b, int half) {
  return half ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30,
                                        15, 31)
              : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                        23);
}

INLINE inline f32x4 zip(u16x8 a, u16x8 b, int half) {
  return (f32x4)(half ? __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15)
                      : __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11));
}

// Subtracts the value that stands for zero.
INLINE inline IntegerGroup centred(IntegerGroup group, int16_t zero) {
  UNROLL for (auto& values : group.values) values -= zero;
  return group;
}

// 4 bytes of top bits, then 16 of nibbles.
INLINE inline IntegerGroup five_bits(const Byte* at, f32x4 scale, f32x4 offset = 0) {
  const i16x8 bit = {1, 2, 4, 8, 16, 32, 64, 128};
  IntegerGroup group = nibbles(at + 4, scale, offset);
  UNROLL for (int i = 0; i < 4; i++) group.values[i] |= ((bit & int16_t(at[i])) == bit) & 16;
  return group;
}

// table[indices], for indices under 16.
INLINE inline u8x16 look_up(u8x16 table, u8x16 indices) {
#ifdef __wasm_relaxed_simd__
  return (u8x16)wasm_i8x16_relaxed_swizzle((v128_t)table, (v128_t)indices);
#else
  return (u8x16)wasm_i8x16_swizzle((v128_t)table, (v128_t)indices);
#endif
}

struct F32 : Block<FloatGroup, 16, 64> {
  INLINE static void unpack(const Byte* block, auto use) {
    FloatGroup group;
    UNROLL for (int i = 0; i < 4; i++) group.values[i] = load<f32x4>(block + 16 * i);
    use(group);
  }
};

struct BF16 : Block<FloatGroup, 16, 32> {
  INLINE static void unpack(const Byte* block, auto use) {
    FloatGroup group;
    UNROLL for (int i = 0; i < 4; i++) {
      group.values[i] = zip(u16x8(0), load<u16x8>(block + i / 2 * 16), i % 2);
    }
    use(group);
  }
};

struct F16 : Block<FloatGroup, 16, 32> {
  static constexpr float unit = HALF_UNIT;
  INLINE static void unpack(const Byte* block, auto use) {
    FloatGroup group;
    UNROLL for (int i = 0; i < 4; i++) {
      u16x8 halves = load<u16x8>(block + i / 2 * 16);
      group.values[i] = zip(halves << 13, (u16x8)((i16x8)halves >> 3) & 0x8FFF, i % 2);
    }
    use(group);
  }
};

struct Q8_0 : Block<IntegerGroup, 32, 34> {
  INLINE static void unpack(const Byte* block, auto use) {
    IntegerGroup group{.scale = half_at(block)};
    UNROLL for (int i = 0; i < 4; i++) {
      group.values[i] = (i16x8)wasm_i16x8_load8x8(block + 2 + 8 * i);
    }
    use(group);
  }
};

struct Q4_0 : Block<IntegerGroup, 32, 18> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(centred(nibbles(block + 2, half_at(block)), 8));
  }
};

struct Q4_1 : Block<IntegerGroup, 32, 20, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(nibbles(block + 4, half_at(block), half_at(block + 2)));
  }
};

struct Q5_0 : Block<IntegerGroup, 32, 22> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(centred(five_bits(block + 2, half_at(block)), 16));
  }
};

struct Q5_1 : Block<IntegerGroup, 32, 24, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(five_bits(block + 4, half_at(block), half_at(block + 2)));
  }
};

// As `nibbles`, with each four bits naming one of the 16 levels of IQ4_NL and IQ4_XS.
INLINE inline IntegerGroup iq4_levels(const Byte* at, f32x4 scale) {
  const Lanes<int8_t, 16> levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
  u8x16 packed = load<u8x16>(at);
  IntegerGroup group{.scale = scale};
  UNROLL for (int i = 0; i < 4; i++) {
    u8x16 found = look_up((u8x16)levels, i < 2 ? packed & 15 : packed >> 4);
    group.values[i] = (i16x8)zip(found, found, i % 2) >> 8;
  }
  return group;
}

struct IQ4_NL : Block<IntegerGroup, 32, 18> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(iq4_levels(block + 2, half_at(block)));
  }
};

// d, the top 2 and the low 4 bits of eight scales, then 16 bytes of nibbles for each scale.
struct IQ4_XS : Block<IntegerGroup, 256, 136> {
  INLINE static void unpack(const Byte* block, auto use) {
    uint32_t high = load<uint16_t>(block + 2), low = load<uint32_t>(block + 4);
    f32x4 shared = half_at(block);
    KEEP_ROLLED for (int i = 0; i < 8; i++, high >>= 2, low >>= 4) {
      int scale = int((low & 15) | (high & 3) << 4) - 32;
      use(iq4_levels(block + 8 + 16 * i, shared * float(scale)));
    }
  }
};

// The lowest and highest weight as f16, then a byte for each weight's place between them.
struct INT8 : Block<IntegerGroup, 128, 132, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    f32x4 lowest = half_at(block), step = (half_at(block + 2) - lowest) / 255;
    UNROLL for (int i = 0; i < 4; i++) {
      IntegerGroup group{.scale = step, .offset = lowest};
      UNROLL for (int j = 0; j < 4; j++) group.values[j] = (i16x8)widen(block + 4 + 32 * i + 8 * j);
      use(group);
    }
  }
};

// NF4 and SF4: an f16 scale, then four bits for each weight, which name one of 16 levels.
template <int table>
struct Levels : Block<FineIntegerGroup, 64, 34> {
  INLINE static void unpack(const Byte* block, auto use) {
    const LevelTable& levels = LEVEL_TABLES[table];
    FineIntegerGroup group{{.scale = half_at(block) * levels.step}};
    UNROLL for (int half = 0; half < 2; half++) {
      u8x16 packed = load<u8x16>(block + 2 + 16 * half);
      UNROLL for (int i = 0; i < 4; i++) {
        u8x16 indices = zip(packed & 15, packed >> 4, i / 2);
        u8x16 low = look_up(levels.low_bytes, indices), high = look_up(levels.high_bytes, indices);
        group.values[i] = (i16x8)zip(low, high, i % 2);
      }
      use(group);
    }
  }
};

using NF4 = Levels<0>;
using SF4 = Levels<1>;

}  // namespace formats
