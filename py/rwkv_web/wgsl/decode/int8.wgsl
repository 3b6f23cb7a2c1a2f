// Body: 128 bytes. Tail: the lowest and the highest value.
fn fetch_INT8(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i], vec3u(0u, tail_word(row, i / 8u), 0u), 0.0);
}

fn scaling_INT8(fetched: Fetched, i: u32) -> vec2f {
  let ends = exact_halves(fetched.more.y);
  return vec2f((ends.y - ends.x) / 255.0, ends.x);
}

fn codes_INT8(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(fetched.words[k]));
}
