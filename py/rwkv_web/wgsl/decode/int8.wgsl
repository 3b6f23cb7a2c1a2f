// Body: 128 bytes. Tail: the lowest and the highest value.
fn decode_INT8(row: Row, i: u32) -> array<vec4f, 4> {
  let words = bodies[row.body + i];
  let ends = tails[row.tail / 2u + i / 8u];
  let low = exact_half(ends);
  let d = (exact_half(ends >> 16u) - low) / 255.0;
  return array(
#for n in 4
    low + d * fields(words[{{n}}], 255u),
#end
  );
}
