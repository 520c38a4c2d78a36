#pragma once

// Arithmetic on dimensions.

#include "doppio/operators/builtin.h"

namespace doppio {

// The number of elements in the dimensions before `axis`, and in those from it on.
inline int64_t SizeBefore(const Shape& shape, int axis) {
  return NumElements({shape.begin(), shape.begin() + axis});
}
inline int64_t SizeFrom(const Shape& shape, int axis) {
  return NumElements({shape.begin() + axis, shape.end()});
}
// The dimensions from `begin` up to `end`.
Ints AxisRange(int64_t begin, int64_t end);
// The dimensions counted from the start, in the order given; all of them if there are none. Fails
// if one is named twice.
Ints DistinctAxes(Ints axes, int rank);
// Each element's place along an axis, lined up with a tensor of this shape.
Expr PlaceAlong(const Shape& shape, int axis);
// A view, with dimension `source` at `destination`. Both may count from the end.
Part Moved(Composer& op, const Part& part, int64_t source, int64_t destination);

}  // namespace doppio
