// The values' half of the key control's derivative. A thread per channel.
//   v, v_first, nu, d_v_tilde and their gradients: [tokens, WIDTH]
@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x >= {{WIDTH}}u { return; }
  let d = d_v_tilde(id.y, id.x);
  var blended = 0.0;
#if has.nu
  blended = d * nu(id.y, id.x);
  set_d_nu(id.y, id.x, d * (v_first(id.y, id.x) - v(id.y, id.x)));
#end
  set_d_v(id.y, id.x, d - blended);
  set_d_v_first(id.y, id.x, blended);
}
