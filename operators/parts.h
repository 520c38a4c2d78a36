#pragma once

// What composite operators share.

#include <cstdint>
#include <functional>
#include <string>

#include "doppio/operators/common.h"

namespace doppio {

// The number of elements in the dimensions before `axis`, and in those from it on.
inline int64_t SizeBefore(const Shape& shape, int axis) {
  return NumElements({shape.begin(), shape.begin() + axis});
}
inline int64_t SizeFrom(const Shape& shape, int axis) {
  return NumElements({shape.begin() + axis, shape.end()});
}

Parts InputParts(Composer& op);
Part Zeros(Composer& op, const TensorSpec& spec);
// A view of one element, which takes no memory.
Part ZerosView(Composer& op, DType dtype, const Shape& shape);
Part ConstantPart(Composer& op, const Tensor& tensor);
// The part itself, if it has this dtype.
Part CastPart(Composer& op, const Part& part, DType dtype);
// Integers as int64. The run fails with `cause` unless each is from 0 to `highest`.
Part CheckedRange(Composer& op, const Part& part, int64_t highest, const std::string& cause);
// Input `index`, which must have as many elements as `shape`, in that shape.
Part InShape(Composer& op, int index, const Shape& shape);
// The same, and it must have the dtype of input 0.
Part Coefficients(Composer& op, int index, const Shape& shape);

// The dimension of input 0 that holds the channels, by the argument `order`.
int ChannelAxis(const OpContext& op);
// Views, for a rank of 2 or more.
Part ToChannelsLast(Composer& op, const Part& part);
Part ToChannelsFirst(Composer& op, const Part& part);

// Gives `function` input 0 with its channels where they lie in memory, and returns the results in
// the net's `order`. So an NCHW view of a convolution's channels-last output is never transposed.
Parts InStoredOrder(Composer& op,
                    const std::function<Parts(const Part& x, int channel_axis)>& function);

}  // namespace doppio
