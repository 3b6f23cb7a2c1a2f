// 256 values in 8 sub-blocks. Body: the scales, then 32 bytes for each two sub-blocks.
fn decode_Q4_K(row: Row, i: u32) -> array<vec4f, 8> {
  let j = i % 8u;
  let at = row.body + i / 8u * 9u;
  let scales = k_scales(bodies[at], j);
#for part in 2
  let words{{part}} = bodies[at + 1u + (j & 6u) + {{part}}u] >> vec4u(j % 2u * 4u);
#end
  return array(
#for part in 2
#for n in 4
    scales.x * fields(words{{part}}[{{n}}], 15u) + scales.y,
#end
#end
  );
}
