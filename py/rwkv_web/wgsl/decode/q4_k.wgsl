// 256 values in 8 sub-blocks. Body: the scales, then 32 bytes for each two sub-blocks.
fn fetch_Q4_K(row: Row, i: u32) -> Fetched {
  let at = row.body + i / 16u * 9u;
  let header = bodies[at];
  let words = bodies[at + (1u + i % 16u / 4u * 2u + i % 2u)];
  return Fetched(words, vec3u(k_scales(header, i % 16u / 2u), header.x, 0u), 0.0);
}

fn scaling_Q4_K(fetched: Fetched, i: u32) -> vec2f {
  return k_scaling(fetched, i / 2u);
}

fn codes_Q4_K(fetched: Fetched, i: u32, k: u32) -> vec4f {
  return vec4f(bytes(nibbles(fetched.words[k], i / 2u % 2u)));
}
