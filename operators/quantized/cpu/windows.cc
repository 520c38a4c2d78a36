#include "doppio/operators/quantized/cpu/windows.h"

#include <algorithm>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/loop/layout.h"
#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

ByteWindows::ByteWindows(const Shape& image, const Window& window, bool reads_past)
    : channels_(image.back()) {
  const Shape output = window.OutputShape(image, channels_);
  int64_t bytes = channels_;
  for (int d = window.rank(); d-- > 0;) {
    PaddedAxis& axis = axes_[axes_.size() - window.rank() + d];
    axis = {.size = image[d + 1],
            .before = window.pad_before(d),
            .padded = image[d + 1] + window.pad_before(d) + window.pad_after(d),
            .positions = output[d + 1],
            .taps = window.kernels[d],
            .position_bytes = NumElements({bytes, window.strides[d]}),
            .tap_bytes = NumElements({bytes, window.dilations[d]})};
    bytes = NumElements({bytes, axis.padded});
  }
  axes_[0] = {.size = image[0], .padded = image[0], .positions = image[0], .position_bytes = bytes};
  for (const PaddedAxis& axis : axes_) count_ *= axis.positions;
  if (reads_past || std::ranges::max(window.pads) > 0)
    copy_bytes_ = RoundUp(NumElements({image[0], bytes}), kAlignment) + kAlignment;
}

Ints ByteWindows::TapOffsets() const {
  Ints offsets = {0};
  for (const PaddedAxis& axis : axes_) {
    for (const int64_t outer : std::exchange(offsets, {})) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) offsets.push_back(outer + tap * axis.tap_bytes);
    }
  }
  return offsets;
}

const uint8_t* ByteWindows::Pad(const uint8_t* image, uint8_t padding, uint8_t* copy,
                                int threads) const {
  if (copy_bytes_ == 0) return image;
  const PaddedAxis& depth = axes_[1];
  const PaddedAxis& height = axes_[2];
  const PaddedAxis& width = axes_[3];
  const int64_t line_bytes = width.size * channels_;
  Share(threads, axes_[0].size * depth.padded * height.padded,
        [&](int /*thread*/, int64_t begin, int64_t end) {
          for (int64_t line = begin; line < end; ++line) {
            const int64_t plane = line / height.padded;
            const int64_t y = line % height.padded - height.before;
            const int64_t z = plane % depth.padded - depth.before;
            uint8_t* to = copy + line * width.padded * channels_;
            uint8_t* const line_end = to + width.padded * channels_;
            if (y >= 0 && y < height.size && z >= 0 && z < depth.size) {
              const int64_t source = (plane / depth.padded * depth.size + z) * height.size + y;
              to = std::fill_n(to, width.before * channels_, padding);
              to = std::copy_n(image + source * line_bytes, line_bytes, to);
            }
            std::fill(to, line_end, padding);
          }
        });
  return copy;
}

void ByteWindows::Locate(const uint8_t* padded, int64_t first,
                         std::span<const uint8_t*> starts) const {
  const PaddedAxis& width = axes_.back();
  for (int64_t done = 0; done < std::ssize(starts);) {
    const uint8_t* start = padded;
    int64_t rest = first + done;
    const int64_t left_in_line = width.positions - rest % width.positions;
    for (size_t d = axes_.size(); d-- > 0;) {
      start += rest % axes_[d].positions * axes_[d].position_bytes;
      rest /= axes_[d].positions;
    }
    const int64_t count = std::min(left_in_line, std::ssize(starts) - done);
    for (int64_t i = 0; i < count; ++i) starts[done++] = start + i * width.position_bytes;
  }
}

}  // namespace doppio::cpu
