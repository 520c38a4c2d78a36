#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace doppio {

// Lets one of a plan's threads hold the others between two nets, to see the plan at rest. A thread
// is inside except while it waits for its substeps.
class Gate {
 public:
  // As a lock: the thread is inside while it holds it.
  void lock() {
    std::unique_lock guard(mutex_);
    changed_.wait(guard, [&] { return !is_closed_; });
    ++inside_;
  }

  void unlock() {
    const std::lock_guard guard(mutex_);
    --inside_;
    changed_.notify_all();
  }

  // Between two nets.
  void Yield() {
    if (!is_closed_.load(std::memory_order_relaxed)) return;
    unlock();
    lock();
  }

  // Calls `work` from inside, once nobody else is.
  template <class Work>
  void Alone(const Work& work) {
    unlock();
    std::unique_lock guard(mutex_);
    changed_.wait(guard, [&] { return !is_closed_; });
    is_closed_ = true;
    changed_.wait(guard, [&] { return inside_ == 0; });
    // The mutex keeps them out from here on, whether the work returns or throws.
    is_closed_ = false;
    ++inside_;
    changed_.notify_all();
    work();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int inside_ = 0;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace doppio
