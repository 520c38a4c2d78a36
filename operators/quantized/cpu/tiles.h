#pragma once

// The vector loops of 8-bit convolution and pooling.

#include <cstdint>
#include <span>

#include "doppio/operators/quantized/cpu/filter.h"

namespace doppio::cpu {

// Some windows, and where their results go.
struct WindowBatch {
  std::span<const uint8_t* const> starts{};
  std::span<const int64_t> offsets{};  // From a start to each run of bytes.
  uint8_t* output = nullptr;
  int64_t output_pitch = 0;  // In bytes.
};

// One group of a convolution. Each pointer is to its first column.
struct FilterGroup {
  const FilterLayout* layout = nullptr;
  const int32_t* panels = nullptr;
  const int32_t* integer_biases = nullptr;  // Optional.
  const int32_t* zero_points = nullptr;     // Of the packed bytes.
  const int32_t* window_sums = nullptr;     // One a window; null if those zero points are all 0.
  const float* scales = nullptr;
  const float* biases = nullptr;  // Optional.
  int32_t input_zero_point = 0;
  DType result = DType::kUInt8;
  float inverse_output_scale = 1;
  uint8_t output_zero_point = 0;
  uint8_t lowest_output = 0;
};

struct Int8Loops {
  // Computes the group's output channels [begin, end); `begin` starts a panel.
  void (*convolve)(const WindowBatch&, const FilterGroup&, int64_t begin, int64_t end);
  // Each window's products with the first column of a group.
  void (*sum)(const WindowBatch&, const FilterGroup&, int32_t* sums);
  void (*maximum)(const WindowBatch&, int64_t channels);
};

// The widest block of channels, and a multiple of the height of any tile.
inline constexpr int64_t kTileColumns = 4 * kPanelWidth;
inline constexpr int64_t kTileRows = 12;

Int8Loops FindInt8Loops(bool depthwise);

}  // namespace doppio::cpu
