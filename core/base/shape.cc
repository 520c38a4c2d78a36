#include "doppio/core/shape.h"

#include <algorithm>

#include "doppio/core/error.h"

namespace doppio {

int64_t NumElements(const Shape& shape) {
  // Leaves room for any element size, so that a count of bytes cannot overflow either.
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  Require(std::ssize(shape) <= kMaxRank, "rank ", shape.size(), " is past the limit of ", kMaxRank);
  int64_t nonzero_product = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    Require(size >= 0, "the shape ", shape, " has a negative size");
    empty |= size == 0;
    const bool overflows =
        __builtin_mul_overflow(nonzero_product, std::max<int64_t>(size, 1), &nonzero_product);
    Require(!overflows && nonzero_product <= kMaxElements, "the shape ", shape,
            " is past the limit of 2^56 elements");
  }
  return empty ? 0 : nonzero_product;
}

Strides ContiguousStrides(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

bool IsContiguous(const Shape& shape, const Strides& strides) {
  if (std::ranges::count(shape, 0) > 0) return true;
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1 && strides[d] != stride) return false;
    stride *= shape[d];
  }
  return true;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t in_a = a[a.size() - back];
    const int64_t in_b = b[b.size() - back];
    Require(in_a == in_b || in_a == 1 || in_b == 1, "the shapes ", a, " and ", b,
            " do not broadcast: from the last dimension on, sizes must be equal or 1");
    result[result.size() - back] = in_a == 1 ? in_b : in_a;
  }
  return result;
}

int CanonicalAxis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace doppio
