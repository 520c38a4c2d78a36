#pragma once

#include "doppio/core/cpu/compiler.h"
#include "doppio/core/kernel.h"

namespace doppio::cpu {

// Runs a pointwise loop over a matrix in boxes of the caller's choice, such as one that a product
// has just left in the cache.
class BoxRunner {
 public:
  // The nest has two dimensions, and no affine functions.
  explicit BoxRunner(const LoopNest& nest);

  int64_t scratch_bytes() const;

  // The call has the addresses of the whole matrices, and scratch memory for this thread.
  void Run(const KernelCall& call, int64_t row, int64_t rows, int64_t column,
           int64_t columns) const;

 private:
  CompiledLoop dense_;      // For whole rows, or a part of one.
  CompiledLoop gathering_;  // For any box.
};

}  // namespace doppio::cpu
