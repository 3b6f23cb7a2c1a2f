// What the encoders share. A thread packs 128 columns of one row: whole words in every format.
struct Place { start: u32, stride: u32, tail: u32, rows: u32 }
#include slice

var<storage, read_write> packed: array<u32>;

// Four columns of a row. Past its end they are `padding`.
fn load_four(row: u32, column: u32, padding: f32) -> vec4f {
  let inside = column + vec4u(0u, 1u, 2u, 3u) < vec4u(slice.columns);
  return select(vec4f(padding), work[row * slice.stride + column / 4u], inside);
}

// Where a row's bodies start in `packed`, and its tails.
fn body_of(row: u32) -> u32 {
  return (slice.place.start + row * slice.place.stride) * 4u;
}

fn tail_of(row: u32) -> u32 {
  return body_of(row) + slice.place.tail * 4u;
}

// The nearest f16, ties to even. pack2x16float may round either way, and flush subnormals.
fn half_bits(x: f32) -> u32 {
  let size = min(abs(x), 65504.0);
  let bits = bitcast<u32>(size);
  let normal = (bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u;
  let sign_bit = (bitcast<u32>(x) >> 16u) & 0x8000u;
  return select(normal, u32(round(size * 0x1p24f)), size < 0x1p-14f) | sign_bit;
}

// x rounded to the nearest f16.
fn as_half(x: f32) -> f32 {
  return select(unpack2x16float(half_bits(x)).x, round(x * 0x1p24f) * 0x1p-24f, abs(x) < 0x1p-14f);
}
