// Products for many tokens. A workgroup takes 4 × QUADS rows and a tile of tokens, and moves along
// them DEPTH columns at a time: weights are decoded once into shared memory, and each thread keeps
// the sums of 4 rows and TOKENS tokens in registers.
#include products

const THREADS = {{THREADS}}u;
const QUADS = {{QUADS}}u;
const TOKENS = {{TOKENS}}u;
const DEPTH = {{DEPTH}}u;
const ROWS = 4u * QUADS;
const VECTORS = DEPTH / 4u;
const TILE_TOKENS = THREADS / QUADS * TOKENS;

// The tile is f16 only for weights that were f16 already, so nothing is lost. Inputs can exceed
// that range, so they and the sums stay f32.
#if HALF
alias TileWeights = vec4h;
#else
alias TileWeights = vec4f;
#end

var<workgroup> tile_w: array<TileWeights, VECTORS * ROWS>;
var<workgroup> tile_x: array<vec4f, TILE_TOKENS * VECTORS>;

// tile_w is [vector along the columns, row % 4, row / 4], so that neighbouring threads read
// neighbouring vectors.
fn store_weights(row: u32, vector: u32, w: vec4f) {
  tile_w[vector * ROWS + row % 4u * QUADS + row / 4u] = TileWeights(w);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  share_levels(thread);
  let segment = segment_of(group.x);
  let first_row = (group.x - segment.first_group) * ROWS;
  let first_token = group.y * TILE_TOKENS;
  let quad = thread % QUADS;
  let own_token = thread / QUADS * TOKENS;
#for t in TOKENS
  var sum{{t}} = vec4f();
#end

  for (var column = 0u; column < segment.columns; column += DEPTH) {
#for format in FORMATS
#if format.in_strips
    for (var n = thread; n < ROWS / 8u * VECTORS; n += THREADS) {  // 8 rows of 4 columns each
      let row = n % (ROWS / 8u) * 8u;
      let vector = n / (ROWS / 8u);
      let strip = strip_of(segment.place, first_row + row);
      let i = 4u * (column + 4u * vector) + (first_row + row) % 32u / 8u;
#for c in 4
      let w{{c}} = decode_{{format.name}}(strip, i + 4u * {{c}}u);
#end
#for q in 2
#for r in 4
      store_weights(row + 4u * {{q}}u + {{r}}u, vector, vec4f(w0[{{q}}][{{r}}], w1[{{q}}][{{r}}], w2[{{q}}][{{r}}], w3[{{q}}][{{r}}]));
#end
#end
    }
#else
    if segment.format == {{format.index}}u {
      const SPANS = DEPTH / {{format.span}}u;
      for (var n = thread; n < ROWS * SPANS; n += THREADS) {
        let row = n / SPANS;
        let i = column / {{format.span}}u + n % SPANS;
        var w = array<vec4f, {{format.vectors}}>();
        if i * {{format.span}}u < segment.columns {
          w = decode_{{format.name}}(row_of(segment.place, first_row + row), i);
        }
#for k in format.vectors
        store_weights(row, n % SPANS * {{format.vectors}}u + {{k}}u, w[{{k}}]);
#end
      }
    }
#end
#end
    for (var n = thread; n < TILE_TOKENS * VECTORS; n += THREADS) {
      tile_x[n] = inputs[input_of(segment, first_token + n / VECTORS) + column / 4u + n % VECTORS];
    }
    workgroupBarrier();

    for (var k = 0u; k < VECTORS; k++) {
#for r in 4
      let w{{r}} = vec4f(tile_w[k * ROWS + {{r}}u * QUADS + quad]);
#end
#for t in TOKENS
      let x{{t}} = tile_x[(own_token + {{t}}u) * VECTORS + k];
      sum{{t}} = vec4f(
#for r in 4
        add_dot(sum{{t}}[{{r}}], w{{r}}, x{{t}}),
#end
      );
#end
    }
    workgroupBarrier();
  }

#for t in TOKENS
  finish(segment, first_token + own_token + {{t}}u, first_row / 4u + quad, sum{{t}});
#end
}
