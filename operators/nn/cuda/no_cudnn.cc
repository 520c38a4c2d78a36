// In place of cudnn.cc, where the CUDA Toolkit comes without cuDNN.

#include "doppio/operators/nn/cuda/cudnn.h"

namespace doppio::cuda {

Families CudnnFamilies(const Layer& /*layer*/) { return {}; }

Families CudnnFamilies(const FilterGradient& /*gradient*/) { return {}; }

}  // namespace doppio::cuda
