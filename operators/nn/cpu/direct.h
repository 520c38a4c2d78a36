#pragma once

// Convolutions as matrix products that read their windows in place.

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

Kernel PrepareDirect(KernelSetup& setup, const Geometry& geometry, int64_t groups, Clamp clamp);
// The outputs at each offset from a multiple of the strides are a convolution with some of the
// taps.
Kernel PrepareTransposed(KernelSetup& setup, const Geometry& geometry, int64_t groups);

}  // namespace doppio::cpu
