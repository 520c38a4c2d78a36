#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// cuBLASLt's ways to compute a problem on the current GPU. A product's relu has no ceiling.
Families CublasFamilies(const Product& product);
// The layer is not transposed. Unless it is pointwise, its input is unfolded into a matrix first.
Families CublasFamilies(const Layer& layer);

}  // namespace doppio::cuda
