// Eight halves in each 16 bytes.
fn fetch_F16(row: Row, i: u32) -> vec4u {
  return bodies[row.body + i];
}

fn codes_F16(fetched: vec4u, i: u32, k: u32) -> vec4f {
  let words = select(fetched.xy, fetched.zw, k == 1u);
  return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}
