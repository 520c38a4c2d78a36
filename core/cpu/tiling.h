#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "doppio/core/loop/loop_nest.h"
#include "doppio/core/shape.h"

namespace doppio::cpu {

using Coordinates = std::array<int64_t, kMaxRank>;

// A box of a loop's elements. Buffers hold it densely, in row-major order.
struct Tile {
  int64_t count;
  Coordinates origin;
  Coordinates extent;
};

// Cuts a loop into tiles whose buffers fit the first-level cache. Tiles that feed the same elements
// of a reduction have consecutive numbers.
class Tiling {
 public:
  struct Dimension {
    int64_t size;
    int64_t block;  // A tile's extent, except at the far edge.
    bool reduced;
  };

  explicit Tiling(const LoopNest& nest);

  const Dimension& operator[](int d) const { return dimensions_[d]; }
  int rank() const { return rank_; }
  int last() const { return rank_ - 1; }
  // Tiles have an extent of 1 in every dimension before this one.
  int outermost() const { return outermost_; }
  bool is_rows() const { return outermost_ == last(); }
  // The dimension along which the next tile usually lies.
  int fastest() const;

  int64_t capacity() const { return capacity_; }
  int64_t tiles() const { return tiles_; }
  // How many tiles feed each element of the reduction.
  int64_t reduced_tiles() const { return reduced_tiles_; }

  void Seek(Tile& tile, int64_t number) const;
  void Advance(Tile& tile) const;

 private:
  void ChooseBlocks(const LoopNest& nest);
  void SetExtents(Tile& tile) const;

  std::vector<Dimension> dimensions_;
  int rank_;
  int outermost_ = 0;
  int64_t capacity_ = 1;
  int64_t tiles_ = 1;
  int64_t reduced_tiles_ = 1;
  std::array<uint8_t, kMaxRank> order_{};  // From the dimension that moves fastest.
};

}  // namespace doppio::cpu
