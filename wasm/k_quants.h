// ggml's K-quants: blocks of 256 weights, in sub-blocks of 16 or 32 that each have a small scale.
// A weight is d × scale × (quant − zero) − dmin × minimum.
//
// At load, each block's quants are interleaved in place. Four sub-blocks form a quad, and each has
// one 32-bit lane of the quad's vectors, with two neighbouring quants in it. A lane of a dot
// product then sums one sub-block, and one multiplication applies four scales.
// The 32 vectors are packed end to end within each 16-bit lane, so a shift and a mask give one.
#pragma once
#include "formats.h"

constexpr int K_BLOCK = 256, K_VECTORS = K_BLOCK / 8;

// The numbers that a block's quants are multiplied by, or reduced by.
struct KHeader {
  f32x4 d, dmin;         // each the same in every lane
  i8x16 scales, minima;  // a byte for each sub-block
};

// Where a file holds some bits of 16 consecutive quants: `count` bits of each of 16 bytes.
struct BitField {
  int offset, first_bit, count;
};

// Transposes a 4 × 4 matrix of pairs, whose rows are `from_step` and `to_step` vectors apart.
INLINE inline void transpose_pairs(const i16x8* from, int from_step, i16x8* to, int to_step) {
  i32x4 a = (i32x4)from[0], b = (i32x4)from[from_step];
  i32x4 c = (i32x4)from[2 * from_step], d = (i32x4)from[3 * from_step];
  i32x4 ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
  i32x4 cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
  i32x4 ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
  i32x4 cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
  to[0] = (i16x8)__builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
  to[to_step] = (i16x8)__builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
  to[2 * to_step] = (i16x8)__builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
  to[3 * to_step] = (i16x8)__builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
}

// A block's 256 values, from the order of the columns to the interleaved order.
template <int sub_block>
void interleave_vectors(const i16x8 ordered[K_VECTORS], i16x8 interleaved[K_VECTORS]) {
  constexpr int per_sub_block = sub_block / 8;
  UNROLL for (int quad = 0; quad < K_VECTORS; quad += 4 * per_sub_block) {
    UNROLL for (int i = 0; i < per_sub_block; i++) {
      transpose_pairs(ordered + quad + i, per_sub_block, interleaved + quad + 4 * i, 1);
    }
  }
}

// The reverse of `interleave_vectors`.
template <int sub_block>
void deinterleave_vectors(const i16x8 interleaved[K_VECTORS], i16x8 ordered[K_VECTORS]) {
  constexpr int per_sub_block = sub_block / 8;
  UNROLL for (int quad = 0; quad < K_VECTORS; quad += 4 * per_sub_block) {
    UNROLL for (int i = 0; i < per_sub_block; i++) {
      transpose_pairs(interleaved + quad + 4 * i, 1, ordered + quad + i, per_sub_block);
    }
  }
}

// An interleaved block's quants, in the order of the columns.
template <class Type>
void quants_by_column(const Byte* block, i16x8 ordered[K_VECTORS]) {
  i16x8 interleaved[K_VECTORS];
  UNROLL for (int i = 0; i < K_VECTORS; i++) interleaved[i] = Type::quants(block, i);
  deinterleave_vectors<Type::sub_block>(interleaved, ordered);
}

// What the K types share. Each adds `header(block)`, and `low_bits(run)` and `high_bits(run)`,
// which say where a file holds the block's 16 runs of quants.
template <class Type, int bytes, int quants_offset, int quant_bits, int sub_block_size,
          int zero_quant>
struct KBlock {
  using Group = IntegerGroup;
  static constexpr int size = K_BLOCK, size_bytes = bytes;
  static constexpr int quants_at = quants_offset, bits = quant_bits, zero = zero_quant;
  static constexpr int sub_block = sub_block_size;
  static constexpr int quads = K_BLOCK / (4 * sub_block), quad_vectors = K_VECTORS / quads;
  static constexpr bool has_minima = zero == 0;
  static constexpr float unit = 1;

  static constexpr BitField high_bits(int) { return {}; }

  // One of the 32 vectors of an interleaved block.
  INLINE static i16x8 quants(const Byte* block, int vector) {
    const Byte* word = block + quants_at + vector * bits / 16 * 16;
    uint16_t first = vector * bits % 16;
    u16x8 moved = load<u16x8>(word) >> first;
    if (first + bits > 16) moved |= load<u16x8>(word + 16) << uint16_t(16 - first);
    return (i16x8)(moved & uint16_t((1 << bits) - 1));
  }

  // Groups in the order of the columns, as every other type gives them.
  INLINE static void unpack(const Byte* block, auto use) {
    i16x8 ordered[K_VECTORS];
    quants_by_column<Type>(block, ordered);
    KHeader header = Type::header(block);
    int8_t scales[16], minima[16];
    store(scales, header.scales);
    store(minima, header.minima);
    KEEP_ROLLED for (int first = 0; first < K_VECTORS; first += 4) {
      IntegerGroup group{.scale = header.d};
      UNROLL for (int i = 0; i < 4; i++) {
        int sub = (first + i) * 8 / sub_block;
        group.values[i] = (ordered[first + i] - int16_t(zero)) * int16_t(scales[sub]);
        group.offset[i] = minima[sub];
      }
      group.offset *= -header.dmin;
      use(group);
    }
  }
};

// Turns a block as the file has it into an interleaved one.
template <class Type>
void interleave_block(Byte* block) {
  i16x8 ordered[K_VECTORS], interleaved[K_VECTORS];
  UNROLL for (int i = 0; i < K_VECTORS; i++) {
    auto read = [&](BitField field) INLINE {
      u16x8 bytes = formats::widen(block + field.offset + i % 2 * 8);
      return bytes >> uint16_t(field.first_bit) & uint16_t((1 << field.count) - 1);
    };
    BitField low = Type::low_bits(i / 2), high = Type::high_bits(i / 2);
    ordered[i] = (i16x8)(read(low) | read(high) << uint16_t(low.count));
  }
  interleave_vectors<Type::sub_block>(ordered, interleaved);

  u16x8 words[2 * Type::bits] = {};
  UNROLL for (int i = 0; i < K_VECTORS; i++) {
    int word = i * Type::bits / 16;
    uint16_t first = i * Type::bits % 16;
    words[word] |= (u16x8)interleaved[i] << first;
    if (first + Type::bits > 16) words[word + 1] |= (u16x8)interleaved[i] >> uint16_t(16 - first);
  }
  UNROLL for (int i = 0; i < 2 * Type::bits; i++) store(block + Type::quants_at + 16 * i, words[i]);
}

// Turns an interleaved block back into the file's bytes.
template <class Type>
void deinterleave_block(Byte* block) {
  i16x8 ordered[K_VECTORS];
  quants_by_column<Type>(block, ordered);
  UNROLL for (int i = 0; i < 2 * Type::bits; i++) store(block + Type::quants_at + 16 * i, u8x16(0));
  KEEP_ROLLED for (int run = 0; run < 16; run++) {
    auto quants =
        (u8x16)wasm_u8x16_narrow_i16x8((v128_t)ordered[2 * run], (v128_t)ordered[2 * run + 1]);
    auto write = [&](BitField field, u8x16 values) INLINE {
      u8x16 moved = (values & Byte((1 << field.count) - 1)) << Byte(field.first_bit);
      store(block + field.offset, load<u8x16>(block + field.offset) | moved);
    };
    BitField low = Type::low_bits(run);
    write(low, quants);
    write(Type::high_bits(run), quants >> Byte(low.count));
  }
}

namespace formats {

// Q4_K and Q5_K start with d, dmin, and 12 bytes that hold eight 6-bit scales and minima. The first
// four of each have a byte. The others' low halves follow, and their top bits fill those bytes.
INLINE inline KHeader six_bit_header(const Byte* block) {
  u32x4 words = load<u32x4>(block);
  u32x4 low = words.ywzw, high = words.yyzz;
  constexpr uint32_t six = 0x3F3F3F3F, four = 0x0F0F0F0F, two = 0x30303030;
  u32x4 both = (low & u32x4{six, four, six, 0}) | (low >> 4 & u32x4{0, 0, 0, four}) |
               (high >> 2 & u32x4{0, two, 0, two});
  return {half_at(block), half_at(block + 2), (i8x16)both, (i8x16)both.zwzw};
}

// 16 bytes of 4-bit scales and minima, 64 of quants, d and dmin.
struct Q2_K : KBlock<Q2_K, 84, 16, 2, 16, 0> {
  INLINE static KHeader header(const Byte* block) {
    u8x16 both = load<u8x16>(block);
    return {half_at(block + 80), half_at(block + 82), (i8x16)(both & 15), (i8x16)(both >> 4)};
  }
  static constexpr BitField low_bits(int run) {
    return {16 + run / 8 * 32 + run % 2 * 16, run % 8 / 2 * 2, 2};
  }
};

// 32 bytes of top bits, 64 of low bits, 12 of 6-bit scales, and d.
struct Q3_K : KBlock<Q3_K, 110, 0, 3, 16, 4> {
  INLINE static KHeader header(const Byte* block) {
    uint32_t first = load<uint32_t>(block + 96), second = load<uint32_t>(block + 100);
    uint32_t top = load<uint32_t>(block + 104);
    u32x4 low = u32x4{first, second, first >> 4, second >> 4} & 0x0F0F0F0F;
    u32x4 high = u32x4{top << 4, top << 2, top, top >> 2} & 0x30303030;
    return {.d = half_at(block + 108), .scales = (i8x16)(low | high) - 32};
  }
  static constexpr BitField low_bits(int run) {
    return {32 + run / 8 * 32 + run % 2 * 16, run % 8 / 2 * 2, 2};
  }
  static constexpr BitField high_bits(int run) { return {run % 2 * 16, run / 2, 1}; }
};

// The header, then 32 bytes for each pair of sub-blocks: one in the low halves, one in the high.
struct Q4_K : KBlock<Q4_K, 144, 16, 4, 32, 0> {
  INLINE static KHeader header(const Byte* block) { return six_bit_header(block); }
  static constexpr BitField low_bits(int run) {
    return {16 + run / 4 * 32 + run % 2 * 16, run % 4 / 2 * 4, 4};
  }
};

// As Q4_K, with 32 bytes of top bits after the header.
struct Q5_K : KBlock<Q5_K, 176, 16, 5, 32, 0> {
  INLINE static KHeader header(const Byte* block) { return six_bit_header(block); }
  static constexpr BitField low_bits(int run) {
    return {48 + run / 4 * 32 + run % 2 * 16, run % 4 / 2 * 4, 4};
  }
  static constexpr BitField high_bits(int run) { return {16 + run % 2 * 16, run / 2, 1}; }
};

// 128 bytes of low bits, 64 of top bits, 16 scales, and d.
struct Q6_K : KBlock<Q6_K, 210, 0, 6, 16, 32> {
  INLINE static KHeader header(const Byte* block) {
    return {.d = half_at(block + 208), .scales = load<i8x16>(block + 192)};
  }
  static constexpr BitField low_bits(int run) {
    return {run / 8 * 64 + run % 4 * 16, run % 8 / 4 * 4, 4};
  }
  static constexpr BitField high_bits(int run) {
    return {128 + run / 8 * 32 + run % 2 * 16, run % 8 / 2 * 2, 2};
  }
};

}  // namespace formats
