#pragma once

#include <array>

#include "doppio/core/op_context.h"
#include "doppio/core/schema.h"
#include "doppio/core/shape.h"

namespace doppio {

// Declares the arguments that choose between NumPy's, Caffe2's and PaddlePaddle's broadcasting.
void DeclareBroadcastArgs(Schema& schema);

// The shapes of inputs 0 and 1, with ones added or removed so that NumPy's rule gives the
// broadcast that the arguments ask for. Fails if they do not fit.
std::array<Shape, 2> LineUp(const OpContext& op);

// The shape of input 1, lined up under input 0 and of its rank, for an operator that undoes a
// broadcast. It alone takes `axis` without `broadcast: 1`.
Shape LineUpForReduction(const OpContext& op);

// Wraps the function of Schema::Pointwise.
ExpressionFunction Broadcasting(ExpressionFunction function, bool has_broadcast_args);

}  // namespace doppio
