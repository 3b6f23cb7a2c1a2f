// The top half of an f32.
fn fetch_BF16(row: Row, i: u32) -> vec4u {
  return bodies[row.body + i];
}

fn codes_BF16(fetched: vec4u, i: u32, k: u32) -> vec4f {
  let words = select(fetched.xy, fetched.zw, k == 1u);
  return bitcast<vec4f>(vec4u(words << vec2u(16u), words & vec2u(0xffff0000u)).xzyw);
}
