// Body: 32 signed bytes. Tail: d.
fn fetch_Q8_0(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i], vec3u(), tail_half(row, i / 2u));
}

fn scaling_Q8_0(fetched: Fetched, i: u32) -> vec2f {
  return vec2f(fetched.scale, 0.0);
}

fn codes_Q8_0(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bitcast<vec4i>(vec4u(fetched.words[k]) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}
