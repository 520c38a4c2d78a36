#pragma once

// Layers that slide a window over each channel by itself.

#include <algorithm>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

enum class WindowFold : uint8_t {
  kMaximum,
  kMean,  // Of the elements inside the image.
  kMeanWithPadding,
  kFilter,  // A depthwise convolution, whose filter is [taps, channels].
};

// The taps of one window, along one axis, that fall inside the image.
struct Taps {
  int64_t first;
  int64_t count;
  int64_t position;  // Of the first, in the image.
};

[[gnu::always_inline]] inline Taps TapsAt(const WindowAxis& axis, int64_t output) {
  const int64_t start = output * axis.stride - axis.pad_before;
  if (start >= 0 && start + (axis.kernel - 1) * axis.dilation < axis.input)
    return {0, axis.kernel, start};
  const int64_t first = start < 0 ? DivideUp(-start, axis.dilation) : 0;
  const int64_t end = std::min(axis.kernel, DivideUp(axis.input - start, axis.dilation));
  return {first, std::max<int64_t>(end - first, 0), start + first * axis.dilation};
}

Kernel PrepareWindows(KernelSetup& setup, const Geometry& geometry, WindowFold fold,
                      Clamp clamp = {});

}  // namespace doppio::cpu
