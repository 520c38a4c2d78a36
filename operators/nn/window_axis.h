#pragma once

#include <cstdint>

namespace doppio {

// One spatial dimension of a layer, as plain values that a kernel on either device can take.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  // The input that a tap reads for an output. In the padding it is out of range.
  constexpr int64_t Source(int64_t position, int64_t tap) const {
    return position * stride - pad_before + tap * dilation;
  }
  constexpr bool is_pointwise() const {
    return kernel == 1 && stride == 1 && pad_before == 0 && output == input;
  }
};

}  // namespace doppio
