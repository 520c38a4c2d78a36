#pragma once

#include <cstdint>

#include "doppio/core/kernel.h"

namespace doppio::cpu {

// Rows of X and Y, `pitch` elements apart in both. They may be the same memory.
struct Rows {
  const float* x = nullptr;
  float* y = nullptr;
  int64_t count = 0;
  int64_t columns = 0;
  int64_t pitch = 0;
};

// So many elements of X and of Y fit the first-level cache together.
inline constexpr int64_t kBlockElements = 2048;

struct LayerNormOperands {
  const float* gamma = nullptr;  // Both or neither.
  const float* beta = nullptr;
  float epsilon = 0;
  float* means = nullptr;
  float* deviations = nullptr;
};

using SoftmaxFunction = void (*)(const Rows&);

// For the instruction set that is allowed now.
SoftmaxFunction FindSoftmax();

// The kernels of _SoftmaxRows and _LayerNormRows.
Kernel PrepareSoftmax(KernelSetup& setup);
Kernel PrepareLayerNorm(KernelSetup& setup);

}  // namespace doppio::cpu
