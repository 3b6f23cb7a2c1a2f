// A hook's statements, run once per channel with each of the point's values in a variable.
@compute @workgroup_size({{WORKGROUP}})
fn main(@builtin(global_invocation_id) id: vec3u) {
  let channel = id.x;
  let row = id.y;
#for value in VALUES
  var {{value.name}} = 0.0;
  if channel < {{value.width}}u { {{value.name}} = hooked_{{value.name}}(row, channel); }
#end
  {
    {{STATEMENTS}}
  }
#for value in VALUES
  if channel < {{value.width}}u { set_hooked_{{value.name}}(row, channel, {{value.name}}); }
#end
}
