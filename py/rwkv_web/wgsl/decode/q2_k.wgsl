// 256 values in 16 sub-blocks. Body: a scale and an offset of 4 bits each, then 64 bytes of
// 2-bit values. Tail: d, dmin.
fn fetch_Q2_K(row: Row, i: u32) -> Fetched {
  let j = i % 16u;
  let at = row.body + i / 16u * 5u;
  let words = bodies[at + (1u + j / 8u * 2u + j % 2u)];
  return Fetched(words, vec3u(tails[4u * at + j / 4u], tail_word(row, i / 16u), 0u), 0.0);
}

fn scaling_Q2_K(fetched: Fetched, i: u32) -> vec2f {
  let pair = fetched.more.x >> (i % 4u * 8u);
  return vec2f(f32(pair & 15u), -f32((pair >> 4u) & 15u)) * exact_halves(fetched.more.y);
}

fn codes_Q2_K(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes((fetched.words[k] >> (i & 6u)) & 0x03030303u));
}
