#pragma once

#include <cstdint>
#include <vector>

#include "doppio/core/api.h"

namespace doppio {

using Shape = std::vector<int64_t>;
using Strides = std::vector<int64_t>;  // In elements. Zero repeats an element; negative is allowed.

inline constexpr int kMaxRank = 25;

// Fails on a negative size, a rank past kMaxRank, or a count that overflows.
DOPPIO_API int64_t NumElements(const Shape& shape);
DOPPIO_API Strides ContiguousStrides(const Shape& shape);
DOPPIO_API bool IsContiguous(const Shape& shape, const Strides& strides);
// NumPy's rule. Fails with both shapes.
DOPPIO_API Shape BroadcastShapes(const Shape& a, const Shape& b);
// Counts a negative axis from the end. Fails if it is out of range.
DOPPIO_API int CanonicalAxis(int64_t axis, int64_t rank);

}  // namespace doppio
