// Four floats in each 16 bytes.
fn fetch_F32(row: Row, i: u32) -> vec4u {
  return bodies[row.body + i];
}

fn codes_F32(fetched: vec4u, i: u32, k: u32) -> vec4f {
  return bitcast<vec4f>(fetched);
}
