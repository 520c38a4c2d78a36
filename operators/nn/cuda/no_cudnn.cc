// In place of cudnn.cc, where the headers of cuDNN or cudnn-frontend are missing.

#include "doppio/operators/nn/cuda/cudnn.h"

namespace doppio::cuda {

Families CudnnFamilies(const Layer& /*layer*/) { return {}; }

Families CudnnFamilies(const FilterGradient& /*gradient*/) { return {}; }
Families CudnnFamilies(const GpuAttention& /*attention*/) { return {}; }

}  // namespace doppio::cuda
