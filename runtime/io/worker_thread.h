#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace doppio {

// A thread that does one job at a time. It starts with the first, and ends after the last.
class WorkerThread {
 public:
  WorkerThread() = default;
  WorkerThread(const WorkerThread&) = delete;
  WorkerThread& operator=(const WorkerThread&) = delete;
  ~WorkerThread() {
    if (!thread_.joinable()) return;
    Wait();
    Signal([&] { is_ending_ = true; });
    thread_.join();
  }

  // The last job must have been waited for. A job must not throw.
  void Start(std::function<void()> job) {
    if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
    Signal([&] { job_ = std::move(job); });
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !job_; });
  }

  // Returns whether the job is done.
  bool WaitFor(std::chrono::milliseconds time) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, time, [&] { return !job_; });
  }

 private:
  template <class Change>
  void Signal(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      change();
    }
    changed_.notify_all();
  }

  bool AwaitJob() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return job_ || is_ending_; });
    return !is_ending_;
  }

  void Serve() {
    while (AwaitJob()) {
      job_();
      Signal([&] { job_ = nullptr; });
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> job_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace doppio
