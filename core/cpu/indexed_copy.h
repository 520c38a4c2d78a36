#pragma once

#include <array>

#include "doppio/core/cpu/moves.h"
#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

// The kernel of a loop that only stores one indexed load, whose indices are in memory.
class IndexedCopy {
 public:
  static bool Takes(const LoopNest& nest);

  IndexedCopy(const LoopNest& nest, int threads);

  void operator()(const KernelCall& call) const;

 private:
  struct Index {
    size_t input;
    Strides strides;
    int64_t step;  // Through the source.
  };

  void CopyRows(const KernelCall& call, int64_t begin, int64_t end) const;

  Shape sizes_;
  size_t source_;
  Strides from_;
  Strides to_;
  std::vector<Index> indices_;
  int64_t element_;
  int64_t pieces_;  // Of a row, which threads may share.
  int threads_;
  const Moves* moves_ = &FindMoves();
};

}  // namespace doppio::cpu
