#pragma once

// _Attention on a GPU.

#include <functional>

#include "doppio/operators/nn/attention.h"
#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

struct GpuAttention : AttentionProblem {
  explicit GpuAttention(const KernelSetup& setup);

  // As CoordinatesOf and Offset, in the 32 bits that a GPU is fast with.
  struct Head {
    unsigned at[kMostLeadingDimensions];
  };
  constexpr Head HeadOf(unsigned head) const {
    const auto middle = static_cast<unsigned>(sizes[1]);
    const auto inner = static_cast<unsigned>(sizes[2]);
    return {{head / inner / middle, head / inner % middle, head % inner}};
  }
  static constexpr int64_t OffsetOfHead(const Operand& operand, const Head& head) {
    return Offset(operand, {head.at[0], head.at[1], head.at[2]}, 0);
  }

  Arithmetic arithmetic;
  bool has_whole_vectors;  // Q, K, V and Y can be moved 16 bytes at a time.
};

struct AttentionOperands {
  const void* inputs[3 + AttentionProblem::kMostMasks];
  void* y;
  void* scratch;
  uint32_t* counters;
};

using Attend = std::function<void(const AttentionOperands&, CudaStream)>;

// Our own kernels, which take any problem. The first is made for a few queries and many keys.
Attend AttendByKeys(const GpuAttention& problem, KernelResources& resources);
Attend AttendByTiles(const GpuAttention& problem);

Kernel PrepareAttention(KernelSetup& setup);

}  // namespace doppio::cuda
