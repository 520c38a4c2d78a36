#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "doppio/core/cpu/moves.h"
#include "doppio/core/cpu/tiling.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

// How the elements of one tile lie in a tensor.
enum class Layout : uint8_t {
  kScalar,   // The whole loop sees one element.
  kUniform,  // Each tile sees one element.
  kDense,    // As in a buffer, so they can be used in place.
  kStrided,
};

// A tensor or an affine function, as tiles see it. Offsets are in elements.
struct Operand {
  Strides strides{};
  int64_t base = 0;
  int64_t end = 0;  // One past the highest offset.
  int32_t size = 0;
  Layout layout = Layout::kStrided;

  int64_t OffsetOf(const Tile& tile) const {
    int64_t offset = base;
    for (size_t d = 0; d < strides.size(); ++d) offset += tile.origin[d] * strides[d];
    return offset;
  }
};

Operand MakeOperand(const Tiling& tiling, const Access& access);
Operand MakeOperand(const Affine& affine);

// Each of these takes the address or value of the tile's first element.
void Gather(const Moves& moves, const Operand& operand, const Coordinates& extent,
            const std::byte* first, std::byte* buffer);
void Scatter(const Moves& moves, const Operand& operand, const Coordinates& extent,
             const std::byte* buffer, std::byte* first, bool streams);
void FillIndex(const Moves& moves, const Operand& affine, const Tile& tile, int64_t first,
               int64_t* buffer);
void FillMask(const Operand& affine, const Tile& tile, int64_t first, uint8_t* buffer);

// The least and the greatest value of an affine function in a tile.
std::pair<int64_t, int64_t> RangeOf(const Operand& affine, const Tile& tile);
// How many of first, first + step, ... have the sign of `first`, up to `count`. Zero is positive.
int64_t SameSignRun(int64_t first, int64_t step, int64_t count);

}  // namespace doppio::cpu
