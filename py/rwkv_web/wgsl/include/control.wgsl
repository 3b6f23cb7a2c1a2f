// RWKV-7's key and value as the recurrence takes them.
fn controlled_key(token: u32, channel: u32) -> f32 {
  return k(token, channel) * (1.0 + (a(token, channel) - 1.0) * k_a(channel));
}

fn controlled_value(token: u32, channel: u32) -> f32 {
#if has.nu
  return v(token, channel) + (v_first(token, channel) - v(token, channel)) * nu(token, channel);
#else
  return v(token, channel);
#end
}
