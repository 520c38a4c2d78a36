#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// cuDNN's ways to compute a problem on the current GPU. Without cuDNN there are none.
Families CudnnFamilies(const Layer& layer);
Families CudnnFamilies(const FilterGradient& gradient);

}  // namespace doppio::cuda
