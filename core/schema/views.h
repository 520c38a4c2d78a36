#pragma once

#include <optional>

#include "doppio/core/schema.h"

// The arithmetic of views. Each takes a view and returns another, with its quantization.

namespace doppio {

TensorView Transposed(const TensorView& view, const Ints& axes);
// `size` elements from `begin` on, `step` apart; it may be negative.
TensorView Sliced(TensorView view, int axis, int64_t begin, int64_t size, int64_t step = 1);
// Broadcast as in NumPy.
TensorView Expanded(const TensorView& view, const Shape& shape);
// Nothing if no strides give the elements in this shape. Fails if their number differs.
std::optional<TensorView> Reshaped(const TensorView& view, const Shape& shape);

}  // namespace doppio
