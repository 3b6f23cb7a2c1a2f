// NF4 and SF4. Body: 64 values in order, each four bits that name a level. Tail: the largest size.
const {{format.name}}_LEVELS = array<f32, 16>({{format.levels}});

fn levels_{{format.name}}(bits: u32) -> vec4f {
  let q = (vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u);
  return vec4f(
#for n in 4
    {{format.name}}_LEVELS[q[{{n}}]],
#end
  );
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
