// Body: as Q4_0. Tail: d, m.
fn decode_Q4_1(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let d = tail_half(row.tail + 2u * i);
  let m = tail_half(row.tail + 2u * i + 1u);
  return array(
#for n in 8
    d * fields(words[{{n}} % 4] >> ({{n}}u / 4u * 4u), 15u) + m,
#end
  );
}
