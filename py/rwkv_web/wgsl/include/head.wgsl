// What the matrix recurrences share. A workgroup takes one head of one run. Thread i owns value
// i, and holds its column of S, four keys to a vector, for the whole run.
const N = {{HEAD_SIZE}}u;

alias Column = array<vec4f, {{QUADS}}>;

var<storage, read_write> memory: array<f32>;  // [slots, heads, key, value]

// Keys 4j to 4j + 3. Past the head's size they are its last key, and read as zero.
fn keys(j: u32) -> vec4u {
  let four = 4u * j + vec4u(0u, 1u, 2u, 3u);
  return select(min(four, vec4u(N - 1u)), four, N % 4u == 0u);
}

fn inside(j: u32, four: vec4f) -> vec4f {
  return select(select(vec4f(), four, 4u * j + vec4u(0u, 1u, 2u, 3u) < vec4u(N)), four, N % 4u == 0u);
}

fn load_column(start: u32) -> Column {
  var s: Column;
#loop j in QUADS
  let at = start + keys(j) * N;
  s[j] = inside(j, vec4f(memory[at.x], memory[at.y], memory[at.z], memory[at.w]));
#end
  return s;
}

fn store_column(start: u32, s: ptr<function, Column>) {
#loop j in QUADS
  let at = start + keys(j) * N;
  memory[at.w] = (*s)[j].w;  // backwards, so that a real key overwrites the padding
  memory[at.z] = (*s)[j].z;
  memory[at.y] = (*s)[j].y;
  memory[at.x] = (*s)[j].x;
#end
}

#for name in SHARED
var<workgroup> all_{{name}}: array<f32, N>;
fn four_{{name}}(j: u32) -> vec4f {
  let at = keys(j);
  return inside(j, vec4f(all_{{name}}[at.x], all_{{name}}[at.y], all_{{name}}[at.z], all_{{name}}[at.w]));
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
