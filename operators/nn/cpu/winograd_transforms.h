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
  int64_t panel_bytes = kLineBytes;  // For a tile of X or dY: from a line of channels to the next.
};

// The first output of a tile.
struct TileCorner {
  int64_t image;
  int64_t row;
  int64_t column;
};

inline int64_t CountTiles(const Geometry& g, int64_t m) {
  return g.images * DivideUp(g.axes[1].output, m) * DivideUp(g.axes[2].output, m);
}

inline TileCorner CornerOf(const Geometry& g, int64_t m, int64_t tile) {
  const int64_t across = DivideUp(g.axes[2].output, m);
  const int64_t down = DivideUp(g.axes[1].output, m);
  return {tile / across / down, tile / across % down * m, tile % across * m};
}

struct WinogradTransforms {
  void (*input)(const Geometry&, const std::byte* x, TileCorner, Points to);
  // `depth` rows of a panel, whose nine taps are `tap_step` apart.
  void (*filter)(const std::byte* panel, int64_t tap_step, int64_t depth, Points to);
  // `columns` channels from `first` on, with the bias, the residual and the clamp. Where
  // a sum is not finite, or nearly so, the transforms have spread that, and it sums directly.
  void (*output)(const Geometry&, Clamp, const Operands&, TileCorner, int64_t first,
                 int64_t columns, Points from);

  // The transposes of the last two. With `continues`, the taps are added to.
  void (*output_gradient)(const Geometry&, const std::byte* dy, TileCorner, Points to);
  void (*filter_gradient)(Points from, int64_t columns, std::byte* taps, int64_t tap_step,
                          bool continues);
};

// `m` is 2 or 4.
WinogradTransforms FindWinogradTransforms(int64_t m);

}  // namespace doppio::cpu
