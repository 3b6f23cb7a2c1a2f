// 256 values in 16 sub-blocks. Body: 128 bytes of low 4 bits, 64 of high 2 bits, 16 signed
// scales. Tail: d.
fn decode_Q6_K(row: Row, i: u32) -> array<vec4f, 4> {
  let block = i / 16u;
  let j = i % 16u;
  let at = row.body + 13u * block;
  let low = (bodies[at + j / 8u * 4u + j % 4u] >> vec4u(j & 4u)) & vec4u(0x0f0f0f0fu);
  let high = (bodies[at + 8u + j / 8u * 2u + j % 2u] >> vec4u(j & 6u)) & vec4u(0x03030303u);
  let words = low | (high << vec4u(4u));
  let d = tail_half(row.tail + block) * (f32(byte_of(bodies[at + 12u], j) ^ 128u) - 128.0);
  return array(
#for n in 4
    d * (fields(words[{{n}}], 63u) - 32.0),
#end
  );
}
