#pragma once

#include "doppio/operators/nn/cuda/method.h"

#include "doppio/operators/nn/cuda/attention.h"

namespace doppio::cuda {

// cuDNN's ways to compute a problem on the current GPU. Without cuDNN there are none.
Families CudnnFamilies(const Layer& layer);
Families CudnnFamilies(const FilterGradient& gradient);
// Among the Operands, X, W, the bias and the residual are Q, K, V and the mask.
Families CudnnFamilies(const GpuAttention& p);

}  // namespace doppio::cuda
