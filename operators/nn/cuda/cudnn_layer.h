#pragma once

#include "doppio/operators/nn/cuda/method.h"

namespace doppio::cuda {

// Each of these does all of the problem. Without a bias, a layer is the convolution alone.
Candidates CudnnEngines(const Layer& layer);
Candidates CudnnEngines(const FilterGradient& gradient);

}  // namespace doppio::cuda
