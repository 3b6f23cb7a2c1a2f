// work = keep × work + scale × (packed rows). A thread per span.
#include weights
#include slice

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
#for format in FORMATS
  if id.x * {{format.span}}u >= slice.columns { return; }
  let values = decode_{{format.name}}(row_of(slice.place, id.y), id.x);
  let at = id.y * slice.stride + id.x * {{format.vectors}}u;
#for k in format.vectors
  work[at + {{k}}u] = select(slice.keep * work[at + {{k}}u], vec4f(), slice.keep == 0.0) + slice.scale * values[{{k}}];
#end
#end
}
