// The history that recurrence_scan.wgsl leaves for recurrence_sums.wgsl. Both serve the delta rule,
// which has kappa, and linear attention, which recalls nothing and reads y before its update.
#include step
#include activations

const N = {{HEAD_SIZE}}u;
const WIDTH = {{WIDTH}}u;

var<storage, read_write> history: array<f32>;

// Where each part of a token's entry starts. tuning/derivatives.py lists the parts:
//   state, gradient: [heads, key, value]    the state before the token, and G, the gradient after
//   d_v, recalled, d_recalled: [WIDTH]      recalled is kappa · state
#for part in HISTORY.parts
fn {{part.name}}_at(token: u32) -> u32 { return token * {{HISTORY.stride}}u + {{part.offset}}u; }
#end

// The share of a key's row of the state that survives a token.
fn decay(token: u32, i: u32) -> f32 {
#if has.kappa
  return w(token, i);
#else
#if per_token.w
  return safe_exp(-safe_exp(w(token, i)));
#else
  return safe_exp(-safe_exp(w(i)));
#end
#end
}
