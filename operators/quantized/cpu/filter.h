#pragma once

#include <cstdint>

#include "doppio/core/kernel.h"
#include "doppio/operators/nn/window.h"

namespace doppio::cpu {

inline constexpr int64_t kPanelWidth = 16;
inline constexpr int64_t kBytesInWord = 4;

// How a filter of [O, kernels..., C / group] is packed, for every shape and instruction set.
//
// A group's output channels are cut into panels. A panel is a matrix of int32 words with a column
// for each channel. A word holds four consecutive weights as signed bytes or, if the filter is
// depthwise, one weight less its zero point. The last row has each column's sum of weights less
// their zero point.
struct FilterLayout {
  // From the arguments `filter_shape`, `group` and `dilations`.
  static FilterLayout Of(const OpContext& op);

  int64_t words_in_run() const { return (run + kBytesInWord - 1) / kBytesInWord; }
  int64_t rows() const { return runs * words_in_run(); }
  int64_t panel_words() const { return (rows() + 1) * kPanelWidth; }
  int64_t padded_width() const { return (width + kPanelWidth - 1) / kPanelWidth * kPanelWidth; }
  // The column of an output channel, counted over all panels.
  int64_t ColumnOf(int64_t channel) const {
    return channel / width * padded_width() + channel % width;
  }
  int64_t columns() const { return groups * padded_width(); }
  // Where a column's first word is.
  int64_t WordOf(int64_t column) const {
    return column / kPanelWidth * panel_words() + column % kPanelWidth;
  }

  bool depthwise = false;
  int64_t groups = 1;  // A depthwise filter counts as one.
  int64_t width = 0;   // Output channels in a group.
  // A window is read as `runs` stretches of `run` adjacent bytes.
  int64_t runs = 0;
  int64_t run = 0;
};

Kernel PreparePackInt8Filter(KernelSetup& setup);

}  // namespace doppio::cpu
