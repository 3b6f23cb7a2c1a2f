// 256 values in 16 sub-blocks. Body: a scale and an offset of 4 bits each, then 64 bytes of
// 2-bit values. Tail: d, dmin.
fn decode_Q2_K(row: Row, i: u32) -> array<vec4f, 4> {
  let block = i / 16u;
  let j = i % 16u;
  let at = row.body + 5u * block;
  let pair = byte_of(bodies[at], j);
  let words = bodies[at + 1u + j / 8u * 2u + j % 2u] >> vec4u(j & 6u);
  let d = tail_half(row.tail + 2u * block) * f32(pair & 15u);
  let m = tail_half(row.tail + 2u * block + 1u) * f32(pair >> 4u);
  return array(
#for n in 4
    d * fields(words[{{n}}], 3u) - m,
#end
  );
}
