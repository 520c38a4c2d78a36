#pragma once

// Caffe2's gradient operators take their forward operator's arguments, and its name + "Gradient".

#include <functional>
#include <string>

#include "doppio/operators/builtin.h"
#include "doppio/operators/common/original.h"

namespace doppio {

// The gradients of the first inputs of `forward`, given that of its first output.
Parts DifferentiateParts(Composer& op, const Original& forward, Parts inputs, const Part& gradient);

// A name that ends in '?' is optional. X is a forward input, Y an output, and dX a gradient.
Schema GradientSchema(const Original& forward, const Strings& inputs, const Strings& outputs);

// The same, computed by differentiating `forward`. The inputs that `forward` has must have the same
// names here; other forward results are not read.
Schema DerivedGradient(const Original& forward, const Strings& inputs,
                       const Strings& outputs = {"dX"});

}  // namespace doppio
