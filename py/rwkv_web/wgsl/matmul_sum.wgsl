// The end of a product whose columns matmul.wgsl has split: adds the splits' sums, in order, and
// applies the epilogue. A workgroup takes one tile's rows for a few tokens, a thread a quad.
//   inputs: [tokens, splits, tiles × QUADS]
#include products

const QUADS = {{QUADS}}u;

@compute @workgroup_size(QUADS, {{TOKENS}})
fn main(
  @builtin(workgroup_id) group: vec3u,
  @builtin(num_workgroups) groups: vec3u,
  @builtin(global_invocation_id) id: vec3u,
) {
  let token = id.y;
  if token >= token_count() { return; }
  let segment = segment_of(group.x);
  var sum = vec4f();
  for (var split = 0u; split < products.splits; split++) {
    sum += inputs[(token * products.splits + split) * groups.x * QUADS + id.x];
  }
  finish(segment, token, id.x - segment.first_group * QUADS, sum);
}
