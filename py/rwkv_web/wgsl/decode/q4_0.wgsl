// Body: byte j holds values j and j + 16. Tail: d.
fn fetch_Q4_0(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i / 2u], vec3u(), tail_half(row, i / 2u));
}

fn scaling_Q4_0(fetched: Fetched, i: u32) -> vec2f {
  return fetched.scale * vec2f(1.0, -8.0);
}

fn codes_Q4_0(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(nibbles(fetched.words[k], i % 2u)));
}
