#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/operators/nn/window.h"

namespace doppio::cpu {

// Where the windows lie in a channels-last image of bytes. The padding is written out in a copy of
// the image, so that a kernel treats every window alike.
class ByteWindows {
 public:
  // A kernel that `reads_past` the end of a pixel may do so by up to a vector.
  ByteWindows(const Shape& image, const Window& window, bool reads_past);

  int64_t count() const { return count_; }
  // Zero if the image can be read where it is.
  size_t copy_bytes() const { return copy_bytes_; }
  // From a window's start to each of its taps, in row-major order.
  Ints TapOffsets() const;

  // The image itself, or `copy` once it is filled.
  const uint8_t* Pad(const uint8_t* image, uint8_t padding, uint8_t* copy, int threads) const;
  // The starts of consecutive windows in what Pad returned.
  void Locate(const uint8_t* padded, int64_t first, std::span<const uint8_t*> starts) const;

 private:
  struct PaddedAxis {
    int64_t size = 1;
    int64_t before = 0;
    int64_t padded = 1;
    int64_t positions = 1;
    int64_t taps = 1;
    int64_t position_bytes = 0;
    int64_t tap_bytes = 0;
  };

  std::array<PaddedAxis, 4> axes_;  // The batch, depth, height and width.
  int64_t channels_;
  int64_t count_ = 1;
  size_t copy_bytes_ = 0;
};

}  // namespace doppio::cpu
