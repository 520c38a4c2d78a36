#pragma once

#include <cstddef>
#include <cstdint>

#include "doppio/core/dtype.h"

namespace doppio::cpu {

// The weights of a _NarrowFC.
struct NarrowPanels {
  const std::byte* codes = nullptr;
  const float* scales = nullptr;
  const float* offsets = nullptr;
  int64_t depth = 0;
  int64_t block_size = 0;
  float zero = 0;
  // Writes `terms` terms from `first` on, of some columns, as the panels of a Strip.
  void (*widen)(const NarrowPanels&, int64_t column, int64_t columns, int64_t first, int64_t terms,
                float* to) = nullptr;
};

}  // namespace doppio::cpu
