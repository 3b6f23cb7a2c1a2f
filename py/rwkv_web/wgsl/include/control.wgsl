// RWKV-7's key and value as the recurrence takes them.
fn controlled_key(row: u32, channel: u32) -> f32 {
  return k(row, channel) * (1.0 + (a(row, channel) - 1.0) * k_a(channel));
}

fn controlled_value(row: u32, channel: u32) -> f32 {
#if FIRST
  return v_first(row, channel);
#else
  return v(row, channel) + (v_first(row, channel) - v(row, channel)) * v_gate(row, channel);
#end
}
