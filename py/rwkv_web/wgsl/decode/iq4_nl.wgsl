// As Q4_0, with each four bits naming one of 16 levels.
fn decode_IQ4_NL(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let d = tail_half(row.tail + i);
#for n in 4
#for byte in 4
  let pair{{n}}_{{byte}} = levels[{{format.first_level}}u + ((words[{{n}}] >> (8u * {{byte}}u)) & 255u)];
#end
#end
  return array(
#for side in 2
#for n in 4
    d * vec4f(pair{{n}}_0[{{side}}], pair{{n}}_1[{{side}}], pair{{n}}_2[{{side}}], pair{{n}}_3[{{side}}]),
#end
#end
  );
}
