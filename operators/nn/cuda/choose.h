#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// The way to compute a problem on the current GPU.
Method MethodFor(const Layer& layer);
Method MethodFor(const FilterGradient& gradient);
Method MethodFor(const Product& product);

}  // namespace doppio::cuda
