// 256 values in 16 sub-blocks. Body: 32 bytes of third bits, then 64 bytes of 2-bit values.
// Tail: the scales' low 4 bits (8 bytes), their high 2 bits (4 bytes), d.
fn fetch_Q3_K(row: Row, i: u32) -> Fetched {
  let j = i % 16u;
  let at = row.body + i / 16u * 6u;
  let third = (bodies[at + j % 2u] >> vec4u(j / 2u)) & vec4u(0x01010101u);
  let low = (bodies[at + (2u + j / 8u * 2u + j % 2u)] >> vec4u(j & 6u)) & vec4u(0x03030303u);
  let tail = i / 16u * 7u;
  let scale_low = tail_bits(row, tail + j % 8u / 2u) >> (j % 2u * 8u + j / 8u * 4u);
  let scale_high = tail_bits(row, tail + 4u + j % 4u / 2u) >> (j % 2u * 8u + j / 4u * 2u);
  let scale = f32((scale_low & 15u) | ((scale_high & 3u) << 4u)) - 32.0;
  return Fetched(low | (third << vec4u(2u)), vec3u(), tail_half(row, tail + 6u) * scale);
}

fn scaling_Q3_K(fetched: Fetched, i: u32) -> vec2f {
  return fetched.scale * vec2f(1.0, -4.0);
}

fn codes_Q3_K(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(fetched.words[k]));
}
