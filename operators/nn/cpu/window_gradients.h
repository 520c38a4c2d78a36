#pragma once

// The transposes of the layers in windows.h: each window hands its value back to its pixels.

#include <array>
#include <cstdint>
#include <vector>

#include "doppio/operators/nn/cpu/windows.h"

namespace doppio::cpu {

// Which windows of a layer lie over each of its input's pixels.
struct Spread {
  // The first such window along an axis, its tap at the pixel, and how many there are.
  struct Cover {
    int64_t window = 0;
    int64_t tap = 0;
    int64_t count = 0;
  };
  struct Along {
    // From one of them to the next, whose tap is that much earlier.
    int64_t window_step = 1;
    int64_t tap_step = 1;
    std::vector<Cover> covers{};
    std::vector<int64_t> divisors{};  // For each window, this axis's factor of a mean's divisor.
  };

  Geometry geometry;
  std::array<Along, 3> axes{};
};

// _PoolGradient, or with WindowFold::kFilter a depthwise _ConvTranspose.
Kernel PrepareSpread(KernelSetup& setup, WindowFold fold);

}  // namespace doppio::cpu
