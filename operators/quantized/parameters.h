#pragma once

#include "doppio/core/schema.h"

namespace doppio {

// Declares `Y_scale` and `Y_zero_point`, for one pair a tensor.
Schema WithOutputQuantization(Schema schema);
// Reads those two and checks them against the output. With an axis, they may be lists.
Quantization OutputQuantization(const OpContext& op, DType dtype, const Shape& shape,
                                int axis = -1);

// The stored integer that stands for `real` in each slice of `x`, lined up with it.
Expr QuantizeLike(const Expr& x, float real);

}  // namespace doppio
