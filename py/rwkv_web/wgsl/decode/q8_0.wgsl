// Body: 32 signed bytes. Tail: d.
fn decode_Q8_0(row: Row, i: u32) -> array<vec4f, 4> {
  let words = bodies[row.body + i] ^ vec4u(0x80808080u);
  let d = tail_half(row.tail + i / 2u);
  return array(
#for n in 4
    d * (fields(words[{{n}}], 255u) - 128.0),
#end
  );
}
