// What sweeps.wgsl leaves for rows_back.wgsl. Both serve the delta rule, which has kappa, and
// linear attention, which is the same without the recall and with y read before the update.
#include step
#include activations

const N = {{HEAD_SIZE}}u;
const WIDTH = {{WIDTH}}u;
const AREA = WIDTH * N;  // a state: [heads, key, value]
const ENTRY = 2u * AREA + 3u * WIDTH;

// For each token: the state before it, the gradient G of the state after it, and three rows.
var<storage, read_write> history: array<f32>;

fn state_at(token: u32) -> u32 { return token * ENTRY; }
fn gradient_at(token: u32) -> u32 { return token * ENTRY + AREA; }
fn d_v_at(token: u32) -> u32 { return token * ENTRY + 2u * AREA; }
fn recalled_at(token: u32) -> u32 { return d_v_at(token) + WIDTH; }
fn d_recalled_at(token: u32) -> u32 { return d_v_at(token) + 2u * WIDTH; }

fn kept(token: u32, i: u32) -> f32 {
#if has.kappa
  return w(token, i);
#else
#if has.d_w
  return safe_exp(-safe_exp(w(token, i)));
#else
  return safe_exp(-safe_exp(w(i)));
#end
#end
}
