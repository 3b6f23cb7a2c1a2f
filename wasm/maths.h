// Functions without branches or calls, so that the loops around them vectorise.
// They saturate as the reference implementations do, and give NaN for NaN.
#pragma once
#include "simd.h"

// Added to a number under 2^22, this leaves the nearest integer in the sum's low bits.
constexpr float ROUNDER = 0x1.8p23f;

INLINE inline float exponential(float x) {
  x = least(most(x, -80.0f), 80.0f);
  float rounded = x * 1.44269504f + ROUNDER;
  float twos = rounded - ROUNDER;
  float rest = x - twos * 0.693359375f + twos * 2.12194440e-4f;  // ln 2 in two parts
  float series = 1.0f / 24 + rest * (1.0f / 120 + rest * (1.0f / 720 + rest * (1.0f / 5040)));
  series = 1 + rest * (1 + rest * (0.5f + rest * (1.0f / 6 + rest * series)));
  return series * bits_as<float>((bits_as<uint32_t>(rounded) + 127) << 23);
}

INLINE inline float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

INLINE inline float hyperbolic_tangent(float x) {
  float square = x * x;
  float near_zero = x + x * square * (square * (2.0f / 15) - 1.0f / 3);
  float elsewhere = 1 - 2 / (1 + exponential(2 * x));
  return square < 0.01f ? near_zero : elsewhere;
}

INLINE inline float identity(float x) { return x; }
INLINE inline float silu(float x) { return x * sigmoid(x); }
INLINE inline float squared_relu(float x) { return x * most(x, 0.0f); }

inline float DECAY_SCALE;  // that of models/rwkv7.py, which `start` is given
INLINE inline float decay(float x) { return exponential(-DECAY_SCALE * sigmoid(x)); }

// An f16's bits, moved to their places in an f32, give its value divided by this.
constexpr float HALF_UNIT = 0x1p112f;

// No step is subnormal in f32, since another library may have told the processor to flush those.
INLINE inline float from_half(uint16_t half) {
  if (!(half & 0x7C00)) return (half & 0x3FF) * (half >> 15 ? -0x1p-24f : 0x1p-24f);
  return bits_as<float>((uint32_t(int16_t(half)) << 13) & 0x8FFFE000) * HALF_UNIT;
}

// The nearest f16, ties to even, saturating at 65,504.
INLINE inline uint16_t to_half(float x) {
  uint32_t sign = bits_as<uint32_t>(x) >> 16 & 0x8000;
  float size = least(__builtin_fabsf(x), 65504.0f);
  uint32_t bits = bits_as<uint32_t>(size);
  uint32_t normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
  uint32_t subnormal = bits_as<uint32_t>(size + 0.5f) & 0x7FF;  // f32 steps by 2^-24 there
  return sign | (size < 0x1p-14f ? subnormal : normal);
}
