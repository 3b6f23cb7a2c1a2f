// out = activation(x) ⊙ share ⊙ gate + add, with those of them that it has. A thread per channel.
//   x, gate, add, out: [tokens, WIDTH]      share: [WIDTH]
#include activations
#include slopes

@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  var out = x(id.y, id.x);
#if ACTIVATION
  out = activate_{{ACTIVATION}}(vec4f(out)).x;
#end
#if has.share
  out *= share(id.x);
#end
#if has.gate
  out *= gate(id.y, id.x);
#end
#if has.add
  out += add(id.y, id.x);
#end
  set_out(id.y, id.x, out);
}
