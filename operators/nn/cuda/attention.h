#pragma once

// _Attention on a GPU.

#include <functional>

#include "doppio/operators/nn/attention.h"
#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

struct GpuAttention : AttentionProblem {
  explicit GpuAttention(const KernelSetup& setup);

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
