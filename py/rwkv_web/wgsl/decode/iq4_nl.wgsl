// As Q4_0, with each four bits naming one of 16 levels.
fn fetch_IQ4_NL(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i / 2u], vec3u(), tail_half(row, i / 2u));
}

fn scaling_IQ4_NL(fetched: Fetched, i: u32) -> vec2f {
  return vec2f(fetched.scale, 0.0);
}

fn codes_IQ4_NL(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let codes = nibbles(fetched.words[k], i % 2u);
#if format.shares_levels
  return levels_IQ4_NL(bytes(codes));
#else
  let at = {{format.first_level}}u + bytes(codes | (codes >> 4u)).xz;
  return vec4f(levels[at.x], levels[at.y]);
#end
}
