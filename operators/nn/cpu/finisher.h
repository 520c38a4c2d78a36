#pragma once

#include <memory>

#include "doppio/core/cpu/box_runner.h"
#include "doppio/core/kernel.h"
#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

// Runs a layer's epilogue, if it has one, on each part of the result as that is done.
class Finisher {
 public:
  Finisher() = default;
  // Reserves the layer's own scratch memory, and after it the epilogue's.
  Finisher(KernelSetup& setup, int threads, int64_t layer_scratch_bytes);

  explicit operator bool() const { return runner_ != nullptr; }

  void operator()(const KernelCall& call, int thread, Range pixels, Range channels) const;

 private:
  std::shared_ptr<const BoxRunner> runner_;
  size_t first_input_ = 0;
  size_t inputs_ = 0;
  size_t first_output_ = 0;
  int64_t scratch_start_ = 0;
};

}  // namespace doppio::cpu
