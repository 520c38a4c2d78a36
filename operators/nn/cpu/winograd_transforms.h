#pragma once

// The transforms of Winograd's F(m x m, 3 x 3), in float32. A tile of m x m outputs takes one
// product at each of (m + 2)^2 points, where summing directly takes 9 m^2.

#include <cstddef>
#include <cstdint>

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

// The transformed values of one tile, or of one panel: a vector of them for each point.
struct Points {
  std::byte* data;
  int64_t step;
};

// The first output of a tile.
struct TileCorner {
  int64_t image;
  int64_t row;
  int64_t column;
};

struct WinogradTransforms {
  void (*input)(const Geometry&, const std::byte* x, TileCorner, Points to);
  // `depth` rows of a panel, whose nine taps are `tap_step` apart.
  void (*filter)(const std::byte* panel, int64_t tap_step, int64_t depth, Points to);
  // `columns` channels from `first` on, with the bias, the residual and the clamp.
  void (*output)(const Geometry&, Clamp, const Operands&, TileCorner, int64_t first,
                 int64_t columns, Points from);
};

// `m` is 2 or 4.
WinogradTransforms FindWinogradTransforms(int64_t m);

}  // namespace doppio::cpu
