// 256 values in 8 sub-blocks. Body: 16 bytes for each, as in IQ4_NL. Tail: d, then the top 2 bits
// and the low 4 bits of each sub-block's scale.
fn fetch_IQ4_XS(row: Row, i: u32) -> Fetched {
  let sub_block = i % 16u / 2u;
  let header = tail_word(row, i / 16u * 2u);
  let high = (header >> (16u + 2u * sub_block)) & 3u;
  let low = (tail_word(row, i / 16u * 2u + 1u) >> (4u * sub_block)) & 15u;
  let scale = exact_half(header) * (f32(low | (high << 4u)) - 32.0);
  return Fetched(bodies[row.body + i / 2u], vec3u(), scale);
}

fn scaling_IQ4_XS(fetched: Fetched, i: u32) -> vec2f {
  return vec2f(fetched.scale, 0.0);
}

fn codes_IQ4_XS(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let codes = nibbles(fetched.words[k], i % 2u);
#if format.shares_levels
  return levels_IQ4_XS(bytes(codes));
#else
  let at = {{format.first_level}}u + bytes(codes | (codes >> 4u)).xz;
  return vec4f(levels[at.x], levels[at.y]);
#end
}
