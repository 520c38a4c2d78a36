#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "doppio/core/loop/loop_nest.h"
#include "doppio/core/schema.h"
#include "doppio/core/shape.h"

namespace doppio {

// The elements [begin, end), counted from a tensor's first, between which all of its elements lie.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

inline Extent ExtentOf(const Shape& shape, const Strides& strides) {
  Extent extent{0, 1};
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0) return {};
    (strides[d] < 0 ? extent.begin : extent.end) += strides[d] * (shape[d] - 1);
  }
  return extent;
}

// Fails unless the view stays inside a tensor of this spec and these strides.
void CheckView(const TensorSpec& spec, const Strides& strides, const TensorView& view);

// The largest power of two, up to kAlignment, that divides an address or an offset.
inline size_t AlignmentOf(uintptr_t address) {
  const uintptr_t bits = address | kAlignment;
  return bits & (~bits + 1);
}
inline size_t AlignmentOf(const void* address) {
  return AlignmentOf(reinterpret_cast<uintptr_t>(address));
}

}  // namespace doppio
