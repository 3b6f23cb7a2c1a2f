// Shares a kernel's loop among threads. One thread replays the calls, and the others only help.
//
// No item belongs to a thread: each takes the next ones from a counter, and a loop ends when its
// items are done. So a thread that is slow, asleep or missing holds up only what it has taken.
#pragma once
#include "simd.h"

// Handing over fewer multiplications than this takes longer than doing them.
constexpr int MIN_SHARE_COST = 1 << 13;
// A waiting thread polls this many times, and then sleeps to free its core for a preempted one.
constexpr int SPINS = 1 << 15;

// A number that threads wait on. It has a cache line to itself.
class alignas(128) Counter {
 public:
  int get() const { return __atomic_load_n(&value, __ATOMIC_SEQ_CST); }
  void set(int to) { __atomic_store_n(&value, to, __ATOMIC_SEQ_CST); }
  int add(int more) { return __atomic_add_fetch(&value, more, __ATOMIC_SEQ_CST); }
  bool replace(int seen, int to) { return __sync_bool_compare_and_swap(&value, seen, to); }

  // Returns, perhaps early, once the number is no longer `seen`.
  __attribute__((noinline)) void wait_while(int seen) {
    for (int spin = 0; spin < SPINS; spin++) {
      if (get() != seen) return;
    }
    __atomic_add_fetch(&sleepers, 1, __ATOMIC_SEQ_CST);
    __builtin_wasm_memory_atomic_wait32(&value, seen, -1);
    __atomic_sub_fetch(&sleepers, 1, __ATOMIC_SEQ_CST);
  }

  void wake() {
    if (__atomic_load_n(&sleepers, __ATOMIC_SEQ_CST)) {
      __builtin_wasm_memory_atomic_notify(&value, INT32_MAX);
    }
  }

 private:
  int value, sleepers;
};

// The items from `first` up to `end`, and the number of the thread that took them.
struct Share {
  int first, end, thread;
};

// Multiplications: all of them, and those of each loop's busiest thread if all are equally fast.
struct Tally {
  double all, busiest;
};

// The thread pool. It runs one loop at a time.
struct Pool {
  static constexpr int CLOSED = -1;

  Counter untaken, unfinished;  // of the loop's items
  Counter active;               // threads with a lower number work, and the others sleep
  // The current loop. It stays until every item is finished.
  void (*body)(const void* closure, Share);
  const void* closure;
  int items, min_items;
  int threads;
  alignas(128) Tally tally;

  // Long runs at first, which stream well from memory, and short ones last, to end together.
  int run_length(int left) const { return least(left, most(min_items, left / (2 * threads))); }

  // Takes runs of items and does them, until none is left.
  __attribute__((noinline)) void work(int thread) {
    for (int left = untaken.get(); left > 0; left = untaken.get()) {
      int taken = run_length(left);
      if (!untaken.replace(left, left - taken)) continue;
      body(closure, {items - left, items - left + taken, thread});
      if (unfinished.add(-taken) == 0) unfinished.wake();
    }
  }

  // A helper thread's whole life.
  void help(int thread) {
    while (untaken.get() != CLOSED) {
      int limit = active.get();
      if (thread >= limit) {
        active.wait_while(limit);
        continue;
      }
      work(thread);
      untaken.wait_while(0);
    }
  }

  // Between loops: sets how many threads share the next ones.
  void use_threads(int count) {
    threads = count;
    active.set(count);
    active.wake();
  }

  void close() {
    untaken.set(CLOSED);
    untaken.wake();
    active.set(INT32_MAX);
    active.wake();
  }

  __attribute__((noinline)) void run(int count, int cost, decltype(body) loop, const void* data) {
    int min_run = (MIN_SHARE_COST + cost - 1) / cost;
    int runs = (count + min_run - 1) / min_run;
    bool alone = threads == 1 || count < 2 * min_run;
    tally.all += double(count) * cost;
    tally.busiest += double(alone ? count : (runs + threads - 1) / threads * min_run) * cost;
    if (alone) return loop(data, {0, count, 0});

    body = loop;
    closure = data;
    items = count;
    min_items = min_run;
    unfinished.set(count);
    untaken.set(count);
    untaken.wake();
    work(0);
    for (int left = unfinished.get(); left; left = unfinished.get()) unfinished.wait_while(left);
  }
};

inline Pool POOL;

// Calls `body(Share)` until it has had each of `count` items, which take about `cost`
// multiplications each. An item's result must not depend on the share that it comes in.
template <class Body>
INLINE inline void share(int count, int cost, const Body& body) {
  auto loop = [](const void* closure, Share items) { (*(const Body*)closure)(items); };
  POOL.run(count, most(cost, 1), loop, &body);
}

// The same, with `body(item)`.
INLINE inline void share_each(int count, int cost, auto body) {
  share(count, cost, [&](Share items) {
    for (int item = items.first; item < items.end; item++) body(item);
  });
}

// The same, with `body(first, end)` on ranges of channels that share no cache line.
INLINE inline void share_channels(int width, int cost, auto body) {
  share((width + 15) / 16, 16 * cost,
        [&](Share lines) { body(16 * lines.first, least(width, 16 * lines.end)); });
}
