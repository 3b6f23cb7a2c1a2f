// Products for many tokens. A workgroup takes 64 rows and a tile of tokens, and moves along them
// 32 columns at a time: weights are decoded once into shared memory, and each thread keeps the
// sums of 4 rows and TOKENS tokens in registers.
#include products

const THREADS = {{THREADS}}u;
const TOKENS = {{TOKENS}}u;
const TILE_TOKENS = THREADS / 16u * TOKENS;

// [vector along the columns, row % 4, row / 4]: neighbouring threads read neighbouring vectors.
var<workgroup> tile_w: array<vec4f, 8u * 64u>;
var<workgroup> tile_x: array<vec4f, TILE_TOKENS * 8u>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let segment = segment_of(group.x);
  let first_row = (group.x - segment.first_group) * 64u;
  let first_token = group.y * TILE_TOKENS;
  let quad = thread % 16u;
  let own_token = thread / 16u * TOKENS;
#for t in TOKENS
  var sum{{t}} = vec4f();
#end

  for (var column = 0u; column < segment.columns; column += 32u) {
#for format in FORMATS
#if format.in_strips
    for (var n = thread; n < 64u; n += THREADS) {  // 8 rows of 4 columns each
      let strip = strip_of(segment.place, first_row + n % 8u * 8u);
#for c in 4
      let w{{c}} = decode_{{format.name}}(strip, 4u * (column + n / 8u * 4u + {{c}}u) + n % 4u);
#end
#for q in 2
#for r in 4
      tile_w[n / 8u * 64u + {{r}}u * 16u + n % 8u * 2u + {{q}}u] = vec4f(w0[{{q}}][{{r}}], w1[{{q}}][{{r}}], w2[{{q}}][{{r}}], w3[{{q}}][{{r}}]);
#end
#end
    }
#else
    if segment.format == {{format.index}}u {
      const SPANS = 32u / {{format.span}}u;
      for (var n = thread; n < 64u * SPANS; n += THREADS) {
        let row = n / SPANS;
        let i = column / {{format.span}}u + n % SPANS;
        var w = array<vec4f, {{format.vectors}}>();
        if i * {{format.span}}u < segment.columns {
          w = decode_{{format.name}}(row_of(segment.place, first_row + row), i);
        }
#for k in format.vectors
        tile_w[(n % SPANS * {{format.vectors}}u + {{k}}u) * 64u + row % 4u * 16u + row / 4u] = w[{{k}}];
#end
      }
    }
#end
#end
    for (var n = thread; n < TILE_TOKENS * 8u; n += THREADS) {
      tile_x[n] = inputs[input_of(segment, first_token + n / 8u) + column / 4u + n % 8u];
    }
    workgroupBarrier();

    for (var k = 0u; k < 8u; k++) {
      let at = k * 64u + quad;
      let w = mat4x4f(tile_w[at], tile_w[at + 16u], tile_w[at + 32u], tile_w[at + 48u]);
#for t in TOKENS
      sum{{t}} += tile_x[(own_token + {{t}}u) * 8u + k] * w;
#end
    }
    workgroupBarrier();
  }

#for t in TOKENS
  finish(segment, first_token + own_token + {{t}}u, first_row / 4u + quad, sum{{t}});
#end
}
