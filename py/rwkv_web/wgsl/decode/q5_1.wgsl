// Body: as Q4_0. Tail: d, m, and each value's fifth bit.
fn decode_Q5_1(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let at = row.tail + 4u * i;
  let d = tail_half(at);
  let m = tail_half(at + 1u);
  let high = tails[at / 2u + 1u];
  return array(
#for n in 8
    d * (fields(words[{{n}} % 4] >> ({{n}}u / 4u * 4u), 15u) + fifth_bits(high >> ({{n}}u * 4u))) + m,
#end
  );
}
