#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// cuDNN's ways to compute a layer on the current GPU. Without cuDNN there are none.
Families CudnnFamilies(const Layer& layer);

}  // namespace doppio::cuda
