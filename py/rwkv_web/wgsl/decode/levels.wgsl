// NF4 and SF4. Body: 64 values in order, each four bits that name a level. Tail: the largest size.
fn levels_{{format.name}}(bits: u32) -> vec4f {
  let at = {{format.first_level}}u + (vec2u(bits, bits >> 8u) & vec2u(255u));
  return vec4f(levels[at.x], levels[at.y]);
}

fn decode_{{format.name}}(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let size = tail_half(row.tail + i / 2u);
  return array(
#for n in 8
    size * levels_{{format.name}}(words[{{n}} / 2] >> ({{n}}u % 2u * 16u)),
#end
  );
}
