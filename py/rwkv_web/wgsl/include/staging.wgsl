// What the recurrences for prompts share. They load STAGED tokens into shared memory at once, so
// that the loop over tokens waits for no load from storage, and has at most one barrier.
#include step
#include head

const STAGED = {{STAGED}}u;

var<workgroup> values: array<f32, STAGED * VALUES>;  // [token, value], of this workgroup's slice

#if PARTED
// Even and odd tokens each have a half, so no second barrier must wait for the last one's readers.
var<workgroup> exchanged: array<vec2f, 2u * THREADS>;
#end

// Adds two numbers across the threads that share a value. Call it once for each token, in order.
fn add_parts(token: u32, thread: u32, part: vec2f) -> vec2f {
#if PARTED
  let first = token % 2u * THREADS;
  exchanged[first + thread] = part;
  workgroupBarrier();
  var sum = vec2f();
#for part in PARTS
  sum += exchanged[first + {{part}}u * VALUES + thread % VALUES];
#end
  return sum;
#else
  return part;
#end
}
