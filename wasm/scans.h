// Passes over whole matrices at load, at which NumPy is slow in a browser.
#pragma once
#include "simd.h"

// The largest of some floats' bits, less their signs.
template <class Bits>
struct Largest {
  Bits* out;
  const Bits* bits;
};

template <class Bits>
INLINE inline void find_largest(const Largest<Bits>& call, int count) {
  Bits largest = 0, size = Bits(-1) >> 1;
  VECTORISE for (int i = 0; i < count; i++) largest = most(largest, Bits(call.bits[i] & size));
  *call.out = largest;
}

static void largest16(const Largest<uint16_t>& call, int count) { find_largest(call, count); }
static void largest32(const Largest<uint32_t>& call, int count) { find_largest(call, count); }

// out = table[indices], perhaps in place.
struct Translate {
  uint16_t* out;
  const uint16_t *indices, *table;
};

static void translate(const Translate& arguments, int count) {
  auto [out, indices, table] = arguments;
  for (int i = 0; i < count; i++) out[i] = table[indices[i]];
}
