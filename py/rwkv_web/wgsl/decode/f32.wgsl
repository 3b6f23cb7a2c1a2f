fn decode_F32(row: Row, i: u32) -> array<vec4f, 1> {
  return array(bitcast<vec4f>(bodies[row.body + i]));
}
