#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// cuBLASLt's ways to compute a problem on the current GPU. A product's relu has no ceiling.
Families CublasFamilies(const Product& product);
// Unless a layer is pointwise, its input is unfolded into a matrix first. If it is transposed, the
// product is folded into its output.
Families CublasFamilies(const Layer& layer);
Families CublasFamilies(const FilterGradient& gradient);

}  // namespace doppio::cuda
