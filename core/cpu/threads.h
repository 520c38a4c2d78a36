#pragma once

// How CPU kernels use threads. `threads` is one or all that the kernel was given, since a team of
// another size would make OpenMP end and start threads. The work must not throw.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "doppio/core/kernel.h"

namespace doppio::cpu {

// The threads for this many multiply-adds.
inline int ThreadsFor(double operations, const KernelResources& resources) {
  constexpr double kLeastToShare = 1 << 18;
  return operations >= kLeastToShare ? resources.threads() : 1;
}

// The threads for this many elements that are moved or looked at once.
inline int ThreadsForElements(int64_t elements, const KernelResources& resources) {
  return ThreadsFor(8 * static_cast<double>(elements), resources);
}

// Threads from this number on get none of `count` items, and need no scratch memory.
inline int BusyThreads(int threads, int64_t count) {
  return static_cast<int>(std::min<int64_t>(threads, count));
}

// Where share number `index` begins when `count` items are dealt evenly into `shares`.
inline int64_t ShareStart(int64_t count, int64_t shares, int64_t index) {
  return count / shares * index + std::min(index, count % shares);
}

// Calls `work(context, thread)` once for each thread below `busy`.
void RunTeam(int threads, int busy, void (*work)(const void*, int), const void* context);

// Calls `work(thread, begin, end)` on an even share of `count` items in each thread.
template <class Work>
void Share(int threads, int64_t count, const Work& work) {
  const int busy = BusyThreads(threads, count);
  if (busy <= 1) return work(0, int64_t{0}, count);
  const auto share = [&](int thread) {
    work(thread, ShareStart(count, busy, thread), ShareStart(count, busy, thread + 1));
  };
  RunTeam(
      threads, busy,
      [](const void* own, int thread) { (*static_cast<decltype(&share)>(own))(thread); }, &share);
}

// Items in a queue for each thread. A thread takes its own from the front, so it meets the same
// memory in every run, and then helps the others from the back, so a slow core holds up little.
class Queues {
 public:
  class Taker {
   public:
    Taker(Queues& queues, int thread) : queues_(queues), thread_(thread) {}
    std::optional<int64_t> Next();

   private:
    Queues& queues_;
    int thread_;
    int emptied_ = 0;
  };

  Queues(int threads, int64_t count);

 private:
  struct alignas(64) Queue {
    int64_t left;
    int64_t front;
    int64_t back;
  };

  int size_;
  std::array<Queue, 256> queues_;
};

// Calls `work(thread, items)` in each thread, which is to do `items.Next()` until there is none.
template <class Work>
void Balance(int threads, int64_t count, const Work& work) {
  const int busy = BusyThreads(threads, count);
  Queues queues(busy, count);
  Share(threads, busy, [&](int thread, int64_t, int64_t) {
    Queues::Taker items(queues, thread);
    work(thread, items);
  });
}

}  // namespace doppio::cpu
