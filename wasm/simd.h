// Vector types, and the few operations that C++'s operators do not cover.
#pragma once
#include <stdint.h>
#include <wasm_simd128.h>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define KEEP_ROLLED _Pragma("nounroll")
// The loop's turns are independent, and its sums may be added in any order.
#define VECTORISE _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")

template <class Lane, int count>
using Lanes = Lane __attribute__((ext_vector_type(count)));
using f32x4 = Lanes<float, 4>;
using i32x4 = Lanes<int32_t, 4>;
using u32x4 = Lanes<uint32_t, 4>;
using i16x8 = Lanes<int16_t, 8>;
using u16x8 = Lanes<uint16_t, 8>;
using i8x16 = Lanes<int8_t, 16>;
using u8x16 = Lanes<uint8_t, 16>;
using Byte = uint8_t;

template <class To, class From>
INLINE inline To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

// Nothing in a block, a row or a head is aligned.
template <class Value>
INLINE inline Value load(const void* from) {
  Value value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
INLINE inline void store(void* to, Value value) {
  __builtin_memcpy(to, &value, sizeof value);
}

template <class Number>
INLINE inline Number least(Number a, Number b) {
  return b < a ? b : a;  // a NaN in `a` stays
}

template <class Number>
INLINE inline Number most(Number a, Number b) {
  return a < b ? b : a;  // likewise
}

INLINE inline f32x4 multiply_add(f32x4 a, f32x4 b, f32x4 c) {
#ifdef __wasm_relaxed_simd__
  return (f32x4)wasm_f32x4_relaxed_madd((v128_t)a, (v128_t)b, (v128_t)c);
#else
  return a * b + c;
#endif
}

// Each lane is the sum of two neighbouring products.
INLINE inline i32x4 dot(i16x8 a, i16x8 b) {
  return (i32x4)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
}

INLINE inline f32x4 to_floats(i32x4 whole) { return __builtin_convertvector(whole, f32x4); }

// Makes the compiler finish `value` here. wasmtime otherwise puts all of a loop's loads before all
// of its arithmetic, and runs out of registers.
INLINE inline void compute_now(f32x4 value) { [[maybe_unused]] volatile f32x4 sink = value; }

// The sum of the lanes.
INLINE inline float total(f32x4 lanes) {
  lanes += lanes.zwxy;
  return (lanes + lanes.yxwz).x;
}
