#pragma once

// Parts that depend on no input.

#include "doppio/operators/builtin.h"

namespace doppio {

Part Zeros(Composer& op, const TensorSpec& spec);
// A view of one element, which takes no memory.
Part ZerosView(Composer& op, DType dtype, const Shape& shape);
Part ConstantPart(Composer& op, const Tensor& tensor);

}  // namespace doppio
