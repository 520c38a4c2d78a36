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

using SoftmaxFunction = void (*)(const Rows&);

// For the instruction set that is allowed now.
SoftmaxFunction FindSoftmax();

}  // namespace doppio::cpu
