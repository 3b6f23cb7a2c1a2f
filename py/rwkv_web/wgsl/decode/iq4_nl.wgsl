// As Q4_0, with each four bits naming one of 16 levels.
const IQ4_LEVELS = array<f32, 16>(
  -127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0,
  1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0,
);

fn iq4_levels(word: u32) -> vec4f {
  let q = (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(15u);
  return vec4f(IQ4_LEVELS[q.x], IQ4_LEVELS[q.y], IQ4_LEVELS[q.z], IQ4_LEVELS[q.w]);
}

fn decode_IQ4_NL(row: Row, i: u32) -> array<vec4f, 8> {
  let words = bodies[row.body + i];
  let d = tail_half(row.tail + i);
  return array(
#for n in 8
    d * iq4_levels(words[{{n}} % 4] >> ({{n}}u / 4u * 4u)),
#end
  );
}
