// NF4 and SF4. Body: 64 values in order, each four bits that name a level. Tail: the largest size.
fn fetch_{{format.name}}(row: Row, i: u32) -> Fetched {
  return Fetched(bodies[row.body + i / 2u], vec3u(), tail_half(row, i / 4u));
}

fn scaling_{{format.name}}(fetched: Fetched, i: u32) -> vec2f {
  return vec2f(fetched.scale, 0.0);
}

fn codes_{{format.name}}(fetched: Fetched, i: u32, k: u32) -> vec4f {
  let word = select(fetched.words.xy, fetched.words.zw, i % 2u == 1u)[k / 2u];
#if format.shares_levels
  let low = bytes(nibbles(word, 0u));
  let high = bytes(nibbles(word, 1u));
  return levels_{{format.name}}(select(vec4u(low.xy, high.xy), vec4u(low.zw, high.zw), k % 2u == 1u).xzyw);
#else
  let at = {{format.first_level}}u + select(bytes(word).xy, bytes(word).zw, k % 2u == 1u);
  return vec4f(levels[at.x], levels[at.y]);
#end
}
