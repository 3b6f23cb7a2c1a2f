// How each weight type unpacks into registers: `unpack(block, use)` calls `use` with each group of
// the block in turn. py/rwkv_web/formats/{blocks,quantisers}.py describe the same layouts.
#pragma once
#include "maths.h"

// 16 weights.
struct Reals {
  static constexpr int size = 16;
  f32x4 values[4];
};

// 32 weights, each scale × value + offset. No value passes ±8191, so that eight products with
// 16-bit activations fit a 32-bit lane.
struct Wholes {
  static constexpr int size = 32;
  i16x8 values[4];
  f32x4 scale;   // the same in every lane
  f32x4 offset;  // a lane for each vector of values
};

// The same with values of up to ±16383, of whose products only four fit.
struct FineWholes : Wholes {};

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

// `bits` bits from bit `first` of each of 32 bytes.
INLINE inline Wholes fields(const Byte* at, int first, int bits) {
  Wholes group{};
  UNROLL for (int i = 0; i < 4; i++) {
    u16x8 shifted = widen(at + 8 * i) >> uint16_t(first);
    group.values[i] = (i16x8)(first + bits == 8 ? shifted : shifted & uint16_t((1 << bits) - 1));
  }
  return group;
}

// The low halves of 16 bytes, then their high halves.
INLINE inline Wholes nibbles(const Byte* at, f32x4 scale, f32x4 offset = 0) {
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

// Held in pairs, since processors cannot shift single bytes.
struct Bytes32 {
  u16x8 first, second;
};

INLINE inline Bytes32 load_bytes(const Byte* at) { return {load<u16x8>(at), load<u16x8>(at + 16)}; }

// `count` bits from bit `first` of each byte.
struct Field {
  Bytes32 bytes;
  int first, count;

  // Those of 16 of the bytes, moved to bit `to`.
  INLINE u8x16 moved(int half, int to) const {
    u16x8 pairs = half ? bytes.second : bytes.first;
    pairs = first < to ? pairs << uint16_t(to - first) : pairs >> uint16_t(first - to);
    return (u8x16)pairs & Byte(((1 << count) - 1) << to);
  }
};

// Values whose lowest bits are stored apart from the rest. Bytes take half the steps of 16 bits.
INLINE inline Wholes joined(Field low, Field high) {
  Wholes group{};
  UNROLL for (int i = 0; i < 4; i++) {
    u8x16 bytes = low.moved(i / 2, 0) | high.moved(i / 2, low.count);
    group.values[i] = (i16x8)zip(bytes, u8x16(0), i % 2);
  }
  return group;
}

INLINE inline Wholes centred(Wholes group, int16_t zero) {
  UNROLL for (auto& values : group.values) values -= zero;
  return group;
}

// Applies the whole-number scales that some types give to each 16 values.
INLINE inline Wholes scaled(Wholes group, int16_t first, int16_t second, f32x4 scale) {
  UNROLL for (int i = 0; i < 4; i++) group.values[i] *= i < 2 ? first : second;
  group.scale = scale;
  return group;
}

// 4 bytes of top bits, then 16 of nibbles.
INLINE inline Wholes five_bits(const Byte* at, f32x4 scale, f32x4 offset = 0) {
  const i16x8 bit = {1, 2, 4, 8, 16, 32, 64, 128};
  Wholes group = nibbles(at + 4, scale, offset);
  UNROLL for (int i = 0; i < 4; i++) group.values[i] |= ((bit & int16_t(at[i])) == bit) & 16;
  return group;
}

// Q4_K and Q5_K blocks start with d, dmin and eight 6-bit scales and minima.
struct ScalesAndMinima {
  float scales[8], offsets[8];

  INLINE explicit ScalesAndMinima(const Byte* block) {
    const uint32_t six = 0x3F3F3F3F, four = 0x0F0F0F0F, two = 0x30303030;
    uint32_t rest = load<uint32_t>(block + 12);
    UNROLL for (int minima = 0; minima < 2; minima++) {
      uint32_t first = load<uint32_t>(block + 4 + 4 * minima);
      uint32_t second = (rest >> 4 * minima & four) | (first >> 2 & two);
      float* out = minima ? offsets : scales;
      f32x4 factor = minima ? -half_at(block + 2) : half_at(block);
      store(out, factor * floats_of(first & six));
      store(out + 4, factor * floats_of(second));
    }
  }

  INLINE static f32x4 floats_of(uint32_t bytes) {
    return to_floats(__builtin_convertvector(bits_as<Lanes<Byte, 4>>(bytes), i32x4));
  }

  INLINE Wholes given_to(Wholes group, int index) const {
    group.scale = scales[index];
    group.offset = offsets[index];
    return group;
  }
};

INLINE inline u8x16 look_up(u8x16 table, u8x16 indices) {
#ifdef __wasm_relaxed_simd__
  return (u8x16)wasm_i8x16_relaxed_swizzle((v128_t)table, (v128_t)indices);
#else
  return (u8x16)wasm_i8x16_swizzle((v128_t)table, (v128_t)indices);
#endif
}

struct F32 : Block<Reals, 16, 64> {
  INLINE static void unpack(const Byte* block, auto use) {
    Reals group;
    UNROLL for (int i = 0; i < 4; i++) group.values[i] = load<f32x4>(block + 16 * i);
    use(group);
  }
};

struct BF16 : Block<Reals, 16, 32> {
  INLINE static void unpack(const Byte* block, auto use) {
    Reals group;
    UNROLL for (int i = 0; i < 4; i++) {
      group.values[i] = zip(u16x8(0), load<u16x8>(block + i / 2 * 16), i % 2);
    }
    use(group);
  }
};

struct F16 : Block<Reals, 16, 32> {
  static constexpr float unit = HALF_UNIT;
  INLINE static void unpack(const Byte* block, auto use) {
    Reals group;
    UNROLL for (int i = 0; i < 4; i++) {
      u16x8 halves = load<u16x8>(block + i / 2 * 16);
      group.values[i] = zip(halves << 13, (u16x8)((i16x8)halves >> 3) & 0x8FFF, i % 2);
    }
    use(group);
  }
};

struct Q8_0 : Block<Wholes, 32, 34> {
  INLINE static void unpack(const Byte* block, auto use) {
    Wholes group{.scale = half_at(block)};
    UNROLL for (int i = 0; i < 4; i++) {
      group.values[i] = (i16x8)wasm_i16x8_load8x8(block + 2 + 8 * i);
    }
    use(group);
  }
};

struct Q4_0 : Block<Wholes, 32, 18> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(centred(nibbles(block + 2, half_at(block)), 8));
  }
};

struct Q4_1 : Block<Wholes, 32, 20, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(nibbles(block + 4, half_at(block), half_at(block + 2)));
  }
};

struct Q5_0 : Block<Wholes, 32, 22> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(centred(five_bits(block + 2, half_at(block)), 16));
  }
};

struct Q5_1 : Block<Wholes, 32, 24, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(five_bits(block + 4, half_at(block), half_at(block + 2)));
  }
};

// As `nibbles`, with each four bits naming one of the 16 levels of IQ4_NL and IQ4_XS.
INLINE inline Wholes iq4_levels(const Byte* at, f32x4 scale) {
  const Lanes<int8_t, 16> levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
  u8x16 packed = load<u8x16>(at);
  Wholes group{.scale = scale};
  UNROLL for (int i = 0; i < 4; i++) {
    u8x16 found = look_up((u8x16)levels, i < 2 ? packed & 15 : packed >> 4);
    group.values[i] = (i16x8)zip(found, found, i % 2) >> 8;
  }
  return group;
}

struct IQ4_NL : Block<Wholes, 32, 18> {
  INLINE static void unpack(const Byte* block, auto use) {
    use(iq4_levels(block + 2, half_at(block)));
  }
};

// d, the top 2 and the low 4 bits of eight scales, then 16 bytes of nibbles for each scale.
struct IQ4_XS : Block<Wholes, 256, 136> {
  INLINE static void unpack(const Byte* block, auto use) {
    uint32_t high = load<uint16_t>(block + 2), low = load<uint32_t>(block + 4);
    f32x4 shared = half_at(block);
    KEEP_ROLLED for (int i = 0; i < 8; i++, high >>= 2, low >>= 4) {
      int scale = int((low & 15) | (high & 3) << 4) - 32;
      use(iq4_levels(block + 8 + 16 * i, shared * float(scale)));
    }
  }
};

struct Q2_K : Block<Wholes, 256, 84, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    KEEP_ROLLED for (int half = 0; half < 2; half++) {
      UNROLL for (int i = 0; i < 4; i++) {
        int32_t first = block[8 * half + 2 * i], second = block[8 * half + 2 * i + 1];
        Wholes group = fields(block + 16 + 32 * half, 2 * i, 2);
        group.offset = -half_at(block + 82) * to_floats(i32x4{first, first, second, second} >> 4);
        use(scaled(group, first & 15, second & 15, half_at(block + 80)));
      }
    }
  }
};

struct Q3_K : Block<Wholes, 256, 110> {
  INLINE static int scale(const Byte* block, int index) {
    int low = block[96 + index % 8] >> (index / 8 * 4) & 15;
    int high = block[104 + index % 4] >> (index / 4 * 2) & 3;
    return (low | high << 4) - 32;
  }
  INLINE static void unpack(const Byte* block, auto use) {
    UNROLL for (int i = 0; i < 8; i++) {
      Field low = {load_bytes(block + 32 + i / 4 * 32), i % 4 * 2, 2};
      Wholes group = joined(low, {load_bytes(block), i, 1});
      f32x4 shared = half_at(block + 108);
      use(scaled(centred(group, 4), scale(block, 2 * i), scale(block, 2 * i + 1), shared));
    }
  }
};

struct Q4_K : Block<Wholes, 256, 144, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    ScalesAndMinima scales(block);
    KEEP_ROLLED for (int pair = 0; pair < 4; pair++) {
      UNROLL for (int i = 0; i < 2; i++) {
        use(scales.given_to(fields(block + 16 + 32 * pair, 4 * i, 4), 2 * pair + i));
      }
    }
  }
};

struct Q5_K : Block<Wholes, 256, 176, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    ScalesAndMinima scales(block);
    Bytes32 high = load_bytes(block + 16);
    KEEP_ROLLED for (int pair = 0; pair < 4; pair++, high = {high.first >> 2, high.second >> 2}) {
      Bytes32 low = load_bytes(block + 48 + 32 * pair);
      UNROLL for (int i = 0; i < 2; i++) {
        use(scales.given_to(joined({low, 4 * i, 4}, {high, i, 1}), 2 * pair + i));
      }
    }
  }
};

struct Q6_K : Block<Wholes, 256, 210> {
  INLINE static void unpack(const Byte* block, auto use) {
    KEEP_ROLLED for (int half = 0; half < 2; half++) {
      auto* scales = (const int8_t*)block + 192 + 8 * half;
      UNROLL for (int i = 0; i < 4; i++) {
        Field low = {load_bytes(block + 64 * half + i % 2 * 32), i / 2 * 4, 4};
        Wholes group = centred(joined(low, {load_bytes(block + 128 + 32 * half), 2 * i, 2}), 32);
        use(scaled(group, scales[2 * i], scales[2 * i + 1], half_at(block + 208)));
      }
    }
  }
};

struct INT8 : Block<Wholes, 128, 132, true> {
  INLINE static void unpack(const Byte* block, auto use) {
    f32x4 lowest = half_at(block), step = (half_at(block + 2) - lowest) / 255;
    UNROLL for (int i = 0; i < 4; i++) {
      Wholes group = fields(block + 4 + 32 * i, 0, 8);
      group.scale = step;
      group.offset = lowest;
      use(group);
    }
  }
};

template <int table>
struct Levels : Block<FineWholes, 64, 34> {
  INLINE static void unpack(const Byte* block, auto use) {
    const LevelTable& levels = LEVEL_TABLES[table];
    FineWholes group{{.scale = half_at(block) * levels.step}};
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
