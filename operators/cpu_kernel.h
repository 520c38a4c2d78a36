#pragma once

// What hand-written CPU kernels share.

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "doppio/core/kernel.h"

namespace doppio::cpu {

// Shares `count` items among as many threads as their work repays.
class WorkSplit {
 public:
  WorkSplit(const KernelResources& setup, int64_t count, int64_t total_elements)
      : count_(count),
        shares_(static_cast<int>(std::clamp<int64_t>(
            std::min(count, total_elements / kElementsPerThread), 1, setup.threads()))),
        team_(setup.threads()) {}

  int shares() const { return shares_; }

  // Calls `function(begin, end, share)` once for each share.
  template <class Function>
  void Run(const Function& function) const {
    if (shares_ == 1) return function(int64_t{0}, count_, 0);
    // A team of another size would make OpenMP end and start threads.
#pragma omp parallel for num_threads(team_) schedule(static, 1)
    for (int share = 0; share < shares_; ++share) {
      function(count_ * share / shares_, count_ * (share + 1) / shares_, share);
    }
  }

 private:
  static constexpr int64_t kElementsPerThread = 16384;

  int64_t count_;
  int shares_;
  int team_;
};

// Several threads may report at once.
inline void ReportFault(const KernelCall& call, int32_t fault) {
  std::atomic_ref(*call.status).store(fault, std::memory_order_relaxed);
}

}  // namespace doppio::cpu
