// Products for many tokens. A workgroup takes 4 × QUADS rows and a tile of tokens, and moves along
// them DEPTH columns at a time: weights are decoded once into shared memory, and each thread keeps
// the sums of THREAD_QUADS quads and TOKENS tokens in registers.
// With SPLIT, several workgroups share a tile's columns, and leave their sums for matmul_sum.wgsl.
#include products

const THREADS = {{THREADS}}u;
const QUADS = {{QUADS}}u;
const TOKENS = {{TOKENS}}u;
const DEPTH = {{DEPTH}}u;
const ROWS = 4u * QUADS;
const VECTORS = DEPTH / 4u;
const ACROSS = QUADS / {{THREAD_QUADS}}u;  // threads along the rows
const TILE_TOKENS = THREADS / ACROSS * TOKENS;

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
fn main(
  @builtin(workgroup_id) group: vec3u,
#if SPLIT
  @builtin(num_workgroups) groups: vec3u,
#end
  @builtin(local_invocation_index) thread: u32,
) {
  share_levels(thread);
#if SPLIT
  let tiles = groups.x / products.splits;
  let tile = group.x % tiles;
  let segment = segment_of(tile);
  let split_columns = ((segment.columns - 1u) / (products.splits * DEPTH) + 1u) * DEPTH;
  let first_column = group.x / tiles * split_columns;
  let end_column = min(first_column + split_columns, segment.columns);
#else
  let tile = group.x;
  let segment = segment_of(tile);
  let first_column = 0u;
  let end_column = segment.columns;
#end
  let first_row = (tile - segment.first_group) * ROWS;
  let first_token = group.y * TILE_TOKENS;
  let quad = thread % ACROSS;
  let own_token = thread / ACROSS * TOKENS;
#for q in THREAD_QUADS
#for t in TOKENS
  var sum{{q}}_{{t}} = vec4f();
#end
#end

  for (var column = first_column; column < end_column; column += DEPTH) {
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
#for q in THREAD_QUADS
#for r in 4
      let w{{q}}_{{r}} = vec4f(tile_w[k * ROWS + {{r}}u * QUADS + {{q}}u * ACROSS + quad]);
#end
#end
#for t in TOKENS
      let x{{t}} = tile_x[(own_token + {{t}}u) * VECTORS + k];
#for q in THREAD_QUADS
      sum{{q}}_{{t}} = vec4f(
#for r in 4
        add_dot(sum{{q}}_{{t}}[{{r}}], w{{q}}_{{r}}, x{{t}}),
#end
      );
#end
#end
    }
    workgroupBarrier();
  }

#for t in TOKENS
#for q in THREAD_QUADS
  {
    let token = first_token + own_token + {{t}}u;
    let own_quad = {{q}}u * ACROSS + quad;
#if SPLIT
    if token < token_count() { outputs[(token * groups.x + group.x) * QUADS + own_quad] = sum{{q}}_{{t}}; }
#else
    finish(segment, token, first_row / 4u + own_quad, sum{{q}}_{{t}});
#end
  }
#end
#end
}
