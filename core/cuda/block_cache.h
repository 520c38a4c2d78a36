#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <utility>

namespace doppio::cuda {

// One GPU's memory. The driver takes up to a millisecond to map a block of a few megabytes, which a
// request of a new shape would pay for each output, so some of those are kept.
class BlockCache {
 public:
  explicit BlockCache(int gpu) : gpu_(gpu) {}

  // Null if there is no such memory. Releasing it waits for the work that is queued on the GPU.
  std::shared_ptr<void> Allocate(size_t bytes);

 private:
  void* Take(size_t bytes);
  void Give(void* block, size_t bytes);
  void FreeDownTo(size_t bytes);

  int gpu_;
  std::mutex mutex_;
  std::deque<std::pair<size_t, void*>> blocks_;  // The oldest first.
  size_t bytes_ = 0;
};

}  // namespace doppio::cuda
