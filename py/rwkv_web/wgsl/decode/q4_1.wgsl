// Body: as Q4_0. Tail: d, m.
fn fetch_Q4_1(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i / 2u], vec3u(0u, tail_word(row, i / 2u), 0u), 0.0);
}

fn scaling_Q4_1(fetched: Fetched, i: u32) -> vec2f {
  return exact_halves(fetched.more.y);
}

fn codes_Q4_1(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(nibbles(fetched.words[k], i % 2u)));
}
