// Reading packed matrices. A row holds its blocks' bodies, in whole 16-byte loads, and then what
// is left of each block (its tail: mostly scales). See backends/webgpu/shaders/layouts.py.
//
// A row is a sequence of spans, and a weight is its span's scale × its code + its span's offset.
// Each format's file in decode/ has three steps, so that a kernel can keep weights packed in its
// registers until it multiplies them:
//   fetch_<name>(row, i)           loads what span i needs, and so its partner's too, if it has one
//   scaling_<name>(fetched, i)     the scale and the offset; floats have none
//   codes_<name>(fetched, i, k)    the span's k-th four codes
var<storage, read> bodies: array<vec4u>;
var<storage, read> tails: array<u32>;  // the same buffer
// For the types that look their values up: the levels of each byte's low and high four bits.
// Indexing a constant array instead makes compilers copy it at every use.
var<storage, read> levels: array<vec2f>;

struct Row { body: u32, to_tail: u32 }  // in 16 bytes

// Where a matrix lies in the buffer, in 16 bytes.
struct Place { start: u32, stride: u32, tail: u32, rows: u32 }

// What most quantised types fetch.
struct Fetched {
  words: vec4u,
  more: vec3u,  // scales and high bits, still packed
  scale: f32,
}

fn row_of(place: Place, row: u32) -> Row {
  return Row(place.start + min(row, place.rows - 1u) * place.stride, place.tail);
}

// For a matrix in strips: the strip that holds a row, as one long row of 32 values a column.
fn strip_of(place: Place, row: u32) -> Row {
  return Row(place.start + min(row, place.rows - 1u) / 32u * 32u * place.stride, 0u);
}

fn tail_word(row: Row, n: u32) -> u32 {
  return tails[4u * row.body + (4u * row.to_tail + n)];
}

// The n-th 16 bits of a row's tail.
fn tail_bits(row: Row, n: u32) -> u32 {
  return (tail_word(row, n / 2u) >> (n % 2u * 16u)) & 0xffffu;
}

// Block scales are often subnormal as f16, and unpack2x16float may flush those to zero.
fn exact_half(bits: u32) -> f32 {
  let tiny = f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
  return select(unpack2x16float(bits).x, tiny, (bits & 0x7c00u) == 0u);
}

fn exact_halves(bits: u32) -> vec2f {
  return vec2f(exact_half(bits), exact_half(bits >> 16u));
}

fn tail_half(row: Row, n: u32) -> f32 {
  return exact_half(tail_bits(row, n));
}

fn bytes(word: u32) -> vec4u {
  return vec4u(word & 255u, (word >> 8u) & 255u, (word >> 16u) & 255u, word >> 24u);
}

// An explicit fma, because compilers would factor the scale out, at one more instruction.
fn scaled(codes: vec4f, scaling: vec2f) -> vec4f {
  return fma(codes, vec4f(scaling.x), vec4f(scaling.y));
}

// The low four bits of each byte or, if `high` is 1, the high four.
fn nibbles(word: u32, high: u32) -> u32 {
  return (word >> (4u * high)) & 0x0f0f0f0fu;
}

// The lowest four bits, each moved to the 16s place of a byte.
fn fifth_bits(bits: u32) -> u32 {
  return (((bits & 15u) * 0x204081u) & 0x01010101u) << 4u;
}

// Q4_K and Q5_K start with d, dmin and eight pairs of 6 bits. These are the scales of sub-blocks
// j and j ^ 1, and then their minimums, a byte each.
fn k_scales(header: vec4u, j: u32) -> u32 {
  let bits = (header.yzw >> vec3u((j & 2u) * 8u)) & vec3u(0xffffu);
  let early = bits.x | (bits.y << 16u);
  let late = ((bits.z | (bits.z << 12u)) & 0x0f0f0f0fu) | ((early >> 2u) & 0x30303030u);
  return select(late, early & 0x3f3f3f3fu, j < 4u);
}

fn k_scaling(fetched: Fetched, j: u32) -> vec2f {
  let pair = bytes(fetched.more.x >> (j % 2u * 8u)).xz;
  return vec2f(pair) * exact_halves(fetched.more.y) * vec2f(1.0, -1.0);
}

#for format in FORMATS
#if format.shares_levels
// A GPU reads 16 neighbouring words of shared memory at once, whichever thread wants which.
var<workgroup> levels_of_{{format.name}}: array<f32, 16>;

fn levels_{{format.name}}(codes: vec4u) -> vec4f {
  return vec4f(
#for n in 4
    levels_of_{{format.name}}[codes[{{n}}]],
#end
  );
}
#end

#include decode/{{format.file}}

// The whole of span i.
fn decode_{{format.name}}(row: Row, i: u32) -> array<vec4f, {{format.vectors}}> {
  let fetched = fetch_{{format.name}}(row, i);
#if format.scaled
  let scaling = scaling_{{format.name}}(fetched, i);
#end
  return array(
#for k in format.vectors
#if format.scaled
    scaled(codes_{{format.name}}(fetched, i, {{k}}u), scaling),
#else
    codes_{{format.name}}(fetched, i, {{k}}u),
#end
#end
  );
}
#end

// A kernel whose formats share their levels calls this first, in every thread.
fn share_levels(thread: u32) {
#for format in FORMATS
#if format.shares_levels
  if thread < 16u { levels_of_{{format.name}}[thread] = levels[{{format.first_level}}u + thread].x; }
  workgroupBarrier();
#end
#end
}
