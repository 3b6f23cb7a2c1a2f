// Body: byte j holds values j and j + 16. Tail: d.
fn decode_Q4_0(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let d = tail_half(row.tail + i);
  return array(
#for n in 8
    d * (fields(words[{{n}} % 4] >> ({{n}}u / 4u * 4u), 15u) - 8.0),
#end
  );
}
