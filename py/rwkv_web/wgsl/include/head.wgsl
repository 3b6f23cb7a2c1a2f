// What the matrix recurrences share. A workgroup takes one head of one run. Thread i owns value
// i, and holds its column of S in registers, four keys to a vector, for the whole run.
const N = {{HEAD_SIZE}}u;
const PADDED = (N + 3u) / 4u * 4u;  // the padding of a shared vector stays zero

var<storage, read_write> memory: array<f32>;  // [slots, heads, key, value]

fn load_keys(column: u32, j: u32) -> vec4f {
  var keys = vec4f();
#for n in 4
  if j + {{n}}u < N { keys[{{n}}] = memory[column + (j + {{n}}u) * N]; }
#end
  return keys;
}

fn store_keys(column: u32, j: u32, keys: vec4f) {
#for n in 4
  if j + {{n}}u < N { memory[column + (j + {{n}}u) * N] = keys[{{n}}]; }
#end
}

#for name in SHARED
var<workgroup> all_{{name}}: array<f32, PADDED>;
fn four_{{name}}(j: u32) -> vec4f {
  return vec4f(all_{{name}}[j], all_{{name}}[j + 1u], all_{{name}}[j + 2u], all_{{name}}[j + 3u]);
}
#end

#if FUSED
// The group norm of thread i's y, once all_y is complete.
fn group_norm(y: f32, channel: u32) -> f32 {
  var sum = 0.0;
  for (var j = 0u; j < N; j++) { sum += all_y[j]; }
  let mean = sum / f32(N);
  var squares = 0.0;
  for (var j = 0u; j < N; j++) { squares += (all_y[j] - mean) * (all_y[j] - mean); }
  return (y - mean) * inverseSqrt(squares / f32(N) + {{EPSILON}}) * weight(channel) + bias(channel);
}
#end
