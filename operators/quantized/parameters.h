#pragma once

#include "doppio/core/schema.h"

namespace doppio {

// Declares `Y_scale` and `Y_zero_point`, for one pair a tensor.
Schema WithOutputQuantization(Schema schema);
// Declares them with `axis`, for one pair a tensor or one a slice.
Schema WithSlicedQuantization(Schema schema);
// That axis, or -1.
int QuantizationAxis(const OpContext& op, const Shape& shape);
// Reads those two and checks them against the output. With an axis, they may be lists.
Quantization OutputQuantization(const OpContext& op, DType dtype, const Shape& shape,
                                int axis = -1);

// Declares the two for an operator that, given neither, keeps those of its first input.
Schema WithOptionalQuantization(Schema schema);
// A quint8 part with the scale and zero point that such an operator's output has.
Part Requantized(Composer& op, const Part& part);

// The stored integer that stands for `real` in each slice of `x`, lined up with it.
Expr QuantizeLike(const Expr& x, float real);

}  // namespace doppio
