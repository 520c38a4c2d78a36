#pragma once

// Layers that slide a window over each channel by itself.

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

enum class WindowFold : uint8_t {
  kMaximum,
  kMean,  // Of the elements inside the image.
  kMeanWithPadding,
  kFilter,  // A depthwise convolution, whose filter is [taps, channels].
};

Kernel PrepareWindows(KernelSetup& setup, const Geometry& geometry, WindowFold fold,
                      Clamp clamp = {});

}  // namespace doppio::cpu
