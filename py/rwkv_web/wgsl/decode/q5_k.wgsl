// As Q4_K, with 32 bytes of fifth bits after the scales.
fn decode_Q5_K(row: Row, i: u32) -> array<vec4f, 8> {
  let j = i % 8u;
  let at = row.body + i / 8u * 11u;
  let scales = k_scales(bodies[at], j);
#for part in 2
  let low{{part}} = (bodies[at + 3u + (j & 6u) + {{part}}u] >> vec4u(j % 2u * 4u)) & vec4u(0x0f0f0f0fu);
  let fifth{{part}} = (bodies[at + 1u + {{part}}u] >> vec4u(j)) & vec4u(0x01010101u);
  let words{{part}} = low{{part}} | (fifth{{part}} << vec4u(4u));
#end
  return array(
#for part in 2
#for n in 4
    scales.x * fields(words{{part}}[{{n}}], 31u) + scales.y,
#end
#end
  );
}
