fn decode_F16(row: Row, i: u32) -> array<vec4f, 2> {
  let words = bodies[row.body + i];
  return array(
    vec4f(unpack2x16float(words.x), unpack2x16float(words.y)),
    vec4f(unpack2x16float(words.z), unpack2x16float(words.w)),
  );
}
