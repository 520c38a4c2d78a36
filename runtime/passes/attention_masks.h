#pragma once

#include <vector>

#include "doppio/runtime/passes/patterns.h"

namespace doppio {

// One thing that a net does to its scores. The views have the shape of the scores.
struct WrittenMask {
  enum class Kind : uint8_t { kAdded, kSeenWhereTrue, kSeenWhereFalse };
  Kind kind = Kind::kAdded;
  Value view{};
  // What a key that is not seen gets: a number, or else one element that only the run can tell.
  std::optional<double> score{};
  Value stored_score{};
};

// Gives an Attention the inputs and arguments that do the same, in this order. False if it cannot
// take them.
bool AddMasks(const Uses& uses, const std::vector<WrittenMask>& masks, DType dtype,
              Pattern& pattern);

}  // namespace doppio
