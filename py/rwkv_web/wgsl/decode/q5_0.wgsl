// Body: as Q4_0. Tail: d, and each value's fifth bit.
fn fetch_Q5_0(row: Row, i: u32) -> Fetched {
  let at = i / 2u * 3u;
  let first = tail_word(row, at / 2u);
  let second = tail_word(row, at / 2u + 1u);
  let even = at % 2u == 0u;
  let d = exact_half(select(first >> 16u, first, even));
  let fifths = select(second, (first >> 16u) | (second << 16u), even);
  return Fetched(bodies[row.body + i / 2u], vec3u(fifths, 0u, 0u), d);
}

fn scaling_Q5_0(fetched: Fetched, i: u32) -> vec2f {
  return fetched.scale * vec2f(1.0, -16.0);
}

fn codes_Q5_0(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let fifth = fifth_bits(fetched.more.x >> (i % 2u * 16u + 4u * k));
  return vec4f(bytes(nibbles(fetched.words[k], i % 2u) | fifth));
}
