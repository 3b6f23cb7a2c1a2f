// Body: as Q4_0. Tail: d, m, and each value's fifth bit.
fn fetch_Q5_1(row: Row, i: u32) -> Fetched {
  let at = i / 2u * 2u;
  return Fetched(bodies[row.body + i / 2u], vec3u(tail_word(row, at + 1u), tail_word(row, at), 0u), 0.0);
}

fn scaling_Q5_1(fetched: Fetched, i: u32) -> vec2f {
  return exact_halves(fetched.more.y);
}

fn codes_Q5_1(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let fifth = fifth_bits(fetched.more.x >> (i % 2u * 16u + 4u * k));
  return vec4f(bytes(nibbles(fetched.words[k], i % 2u) | fifth));
}
