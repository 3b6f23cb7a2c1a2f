// Reading packed matrices. A row holds its blocks' bodies, in whole 16-byte loads, and then what
// is left of each block (its tail: mostly scales). See backends/webgpu/layout.py.
// Each format has `decode_<name>(row, i)`, which gives the i-th span of the row as vectors.
var<storage, read> bodies: array<vec4u>;
var<storage, read> tails: array<u32>;  // the same buffer
// For the types that look their values up: the levels of each byte's low and high four bits.
// Indexing a constant array instead makes compilers copy it at every use.
var<storage, read> levels: array<vec2f>;

struct Row {
  body: u32,  // in 16 bytes
  tail: u32,  // in 2 bytes
}

// Where a matrix lies in the buffer, in 16 bytes.
struct Place { start: u32, stride: u32, tail: u32, rows: u32 }

fn row_of(place: Place, row: u32) -> Row {
  let body = place.start + min(row, place.rows - 1u) * place.stride;
  return Row(body, (body + place.tail) * 8u);
}

// The strip that holds a row of a matrix in strips, as one long row of 32 values a column.
fn strip_of(place: Place, row: u32) -> Row {
  return Row(place.start + min(row, place.rows - 1u) / 32u * 32u * place.stride, 0u);
}

fn tail_bits(at: u32) -> u32 {
  return (tails[at >> 1u] >> ((at & 1u) * 16u)) & 0xffffu;
}

// Block scales are often subnormal as f16, and unpack2x16float may flush those to zero.
fn exact_half(bits: u32) -> f32 {
  let tiny = f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
  return select(unpack2x16float(bits).x, tiny, (bits & 0x7c00u) == 0u);
}

fn tail_half(at: u32) -> f32 {
  return exact_half(tail_bits(at));
}

// The bits under `mask` of each byte of a word.
fn fields(word: u32, mask: u32) -> vec4f {
  return vec4f((vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(mask));
}

fn byte_of(words: vec4u, n: u32) -> u32 {
  return (words[n >> 2u] >> ((n & 3u) * 8u)) & 0xffu;
}

// Four neighbouring bits, each as 0 or 16.
fn fifth_bits(bits: u32) -> vec4f {
  return vec4f((vec4u(bits) << vec4u(4u, 3u, 2u, 1u)) & vec4u(16u));
}

// The scale and offset of sub-block j in Q4_K and Q5_K: two f16, then eight pairs of 6 bits.
fn k_scales(header: vec4u, j: u32) -> vec2f {
  let bytes = (header.yzw >> vec3u((j & 3u) * 8u)) & vec3u(0xffu);
  let late = vec2u(bytes.z & 15u, bytes.z >> 4u) | ((bytes.xy >> vec2u(6u)) << vec2u(4u));
  let pair = select(late, bytes.xy & vec2u(63u), j < 4u);
  return vec2f(pair) * vec2f(exact_half(header.x), -exact_half(header.x >> 16u));
}

#for format in FORMATS
#include decode/{{format.file}}
#end
