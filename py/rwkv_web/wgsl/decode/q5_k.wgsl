// As Q4_K, with 32 bytes of fifth bits after the scales.
fn fetch_Q5_K(row: Row, i: u32) -> Fetched {
  let at = row.body + i / 16u * 11u;
  let header = bodies[at];
  let words = bodies[at + 3u + i % 16u / 4u * 2u + i % 2u];
  // Two bits of each byte are these spans', so four words fit in one.
  let own = (bodies[at + 1u + i % 2u] >> vec4u(i % 16u / 4u * 2u)) & vec4u(0x03030303u);
  let fifths = own.x | (own.y << 2u) | (own.z << 4u) | (own.w << 6u);
  return Fetched(words, vec3u(k_scales(header, i % 16u / 2u), header.x, fifths), 0.0);
}

fn scaling_Q5_K(fetched: Fetched, i: u32) -> vec2f {
  return k_scaling(fetched, i / 2u);
}

fn codes_Q5_K(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let fifth = (fetched.more.z >> (2u * k + i / 2u % 2u)) & 0x01010101u;
  return vec4f(bytes(nibbles(fetched.words[k], i / 2u % 2u) | (fifth << 4u)));
}
