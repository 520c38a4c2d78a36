#pragma once

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

// A transposed convolution of one group, in which each input pixel times the filter is a whole
// window that is added to the output. Vectors run along the taps as well as the channels, and
// nothing is multiplied by padding.
Kernel PrepareScatter(KernelSetup& setup, const Geometry& geometry);

}  // namespace doppio::cpu
