// 256 values in 16 sub-blocks. Body: 128 bytes of low 4 bits, 64 of high 2 bits, 16 signed
// scales. Tail: d.
fn fetch_Q6_K(row: Row, i: u32) -> Fetched {
  let j = i % 16u;
  let at = row.body + i / 16u * 13u;
  let low = (bodies[at + (j / 8u * 4u + j % 4u)] >> vec4u(j & 4u)) & vec4u(0x0f0f0f0fu);
  let high = (bodies[at + (8u + j / 8u * 2u + j % 2u)] >> vec4u(j & 6u)) & vec4u(0x03030303u);
  let scale = bitcast<i32>(tails[4u * at + (48u + j / 4u)] << (24u - j % 4u * 8u)) >> 24u;
  return Fetched(low | (high << vec4u(4u)), vec3u(), tail_half(row, i / 16u) * f32(scale));
}

fn scaling_Q6_K(fetched: Fetched, i: u32) -> vec2f {
  return fetched.scale * vec2f(1.0, -32.0);
}

fn codes_Q6_K(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(fetched.words[k]));
}
