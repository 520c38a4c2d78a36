#include "doppio/core/cpu/threads.h"

#include <omp.h>

#include <atomic>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace doppio::cpu {
namespace {

// ThreadSanitizer cannot see how OpenMP orders a team's start and end, so it is told.
#ifdef __SANITIZE_THREAD__
void Publish(void* event) { __tsan_release(event); }
void Observe(void* event) { __tsan_acquire(event); }
#else
void Publish(void* /*event*/) {}
void Observe(void* /*event*/) {}
#endif

}  // namespace

__attribute__((no_sanitize_thread)) void RunTeam(int threads, int busy,
                                                 void (*work)(const void*, int),
                                                 const void* context) {
  int64_t start = 0;
  int64_t end = 0;
  Publish(&start);
#pragma omp parallel num_threads(threads)
  {
    Observe(&start);
    // Inside a host program's own parallel region, the team is smaller than was asked.
    for (int thread = omp_get_thread_num(); thread < busy; thread += omp_get_num_threads())
      work(context, thread);
    Publish(&end);
  }
  Observe(&end);
}

Queues::Queues(int threads, int64_t count) : size_(BusyThreads(threads, std::ssize(queues_))) {
  for (int i = 0; i < size_; ++i) {
    const int64_t front = ShareStart(count, size_, i);
    const int64_t back = ShareStart(count, size_, i + 1);
    queues_[i] = {back - front, front, back};
  }
}

std::optional<int64_t> Queues::Taker::Next() {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  for (; emptied_ < queues_.size_; ++emptied_) {
    const int index = (thread_ + emptied_) % queues_.size_;
    Queue& queue = queues_.queues_[index];
    const std::atomic_ref left(queue.left);
    if (left.load(kRelaxed) <= 0 || left.fetch_sub(1, kRelaxed) <= 0) continue;
    return index == thread_ ? queue.front++
                            : std::atomic_ref(queue.back).fetch_sub(1, kRelaxed) - 1;
  }
  return std::nullopt;
}

}  // namespace doppio::cpu
