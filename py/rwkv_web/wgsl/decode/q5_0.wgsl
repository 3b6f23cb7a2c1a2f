// Body: as Q4_0. Tail: d, and each value's fifth bit.
fn decode_Q5_0(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let at = row.tail + 3u * i;
  let d = tail_half(at);
  let high = tail_bits(at + 1u) | (tail_bits(at + 2u) << 16u);
  return array(
#for n in 8
    d * (fields(words[{{n}} % 4] >> ({{n}}u / 4u * 4u), 15u) + fifth_bits(high >> ({{n}}u * 4u)) - 16.0),
#end
  );
}
