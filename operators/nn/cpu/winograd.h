#pragma once

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

// Whether it is float32, 3x3, and has strides and dilations of 1.
bool FitsWinograd(const Geometry& g);

// A convolution of one group by Winograd's method, or nothing where that would not be faster.
//
// It reads the filter as the direct method does, and transforms a piece at a time in the cache. So
// the choice can depend on the input's shape, and the filter takes no more memory or bandwidth.
Kernel PrepareWinograd(KernelSetup& setup, const Geometry& geometry, Clamp clamp);

}  // namespace doppio::cpu
