// 256 values in 16 sub-blocks. Body: 32 bytes of third bits, then 64 bytes of 2-bit values.
// Tail: the scales' low 4 bits (8 bytes), their high 2 bits (4 bytes), d.
fn decode_Q3_K(row: Row, i: u32) -> array<vec4f, 4> {
  let block = i / 16u;
  let j = i % 16u;
  let at = row.body + 6u * block;
  let third = (bodies[at + j % 2u] >> vec4u(j / 2u)) & vec4u(0x01010101u);
  let low = (bodies[at + 2u + j / 8u * 2u + j % 2u] >> vec4u(j & 6u)) & vec4u(0x03030303u);
  let words = low | (third << vec4u(2u));
  let tail = row.tail + 7u * block;
  let scale_low = tail_bits(tail + j % 8u / 2u) >> (j % 2u * 8u + j / 8u * 4u);
  let scale_high = tail_bits(tail + 4u + j % 4u / 2u) >> (j % 2u * 8u + j / 4u * 2u);
  let d = tail_half(tail + 6u) * (f32((scale_low & 15u) | ((scale_high & 3u) << 4u)) - 32.0);
  return array(
#for n in 4
    d * (fields(words[{{n}}], 7u) - 4.0),
#end
  );
}
