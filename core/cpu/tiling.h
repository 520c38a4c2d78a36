#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "doppio/core/cpu/plain_nest.h"
#include "doppio/core/shape.h"

namespace doppio::cpu {

using Coordinates = std::array<int64_t, kMaxRank>;

// The elements that each step takes in turn, where a tile has chunks.
inline constexpr int64_t kChunk = 128;

// A box of a loop's elements. Buffers hold it densely, in row-major order.
struct Tile {
  int64_t count;
  Coordinates origin;
  Coordinates extent;
};

// Cuts a loop into tiles whose buffers fit the first-level cache, and groups them into strips.
// Strips that feed the same elements of a reduction have consecutive numbers. A strip is one tile,
// unless that order would then leap through memory.
class Tiling {
 public:
  struct Dimension {
    int64_t size;
    int64_t block;  // A tile's extent, except at the far edge.
    int64_t span;   // The same of a strip.
    bool reduced;
  };

  explicit Tiling(const PlainNest& nest);

  const Dimension& operator[](int d) const { return dimensions_[d]; }
  int rank() const { return rank_; }
  int last() const { return rank_ - 1; }
  // Tiles have an extent of 1 in every dimension before this one.
  int outermost() const { return outermost_; }
  bool is_rows() const { return outermost_ == last(); }
  // The dimensions along which the next strip and the next tile usually lie.
  int fastest_for_strips() const;
  int fastest() const;

  // Whether a tile is a long run of memory, which the ops take chunk by chunk. Loads and stores
  // then flow as evenly as in one fused loop.
  bool has_chunks() const { return has_chunks_; }

  // Whether the ops take a tile row by row, so that what is repeated along a row or from one row to
  // the next need not be gathered.
  bool goes_by_rows() const { return goes_by_rows_; }
  static constexpr size_t kMostInputsByRows = 16;
  // The kept dimension along which a strip has several tiles, or the last one if there is none.
  int swept() const { return swept_; }
  bool has_long_strips() const { return strip_capacity_ > capacity_; }

  // The most elements of a tile, and of a strip.
  int64_t capacity() const { return capacity_; }
  int64_t strip_capacity() const { return strip_capacity_; }
  int64_t strips() const { return strips_; }
  // How many strips feed each element of the reduction.
  int64_t reduced_strips() const { return reduced_strips_; }

  void Seek(Tile& strip, int64_t number) const;
  void Advance(Tile& strip) const;
  void FirstTile(const Tile& strip, Tile& tile) const;
  // Returns false after the strip's last tile.
  bool NextTile(const Tile& strip, Tile& tile) const;

 private:
  void ChooseBlocks(const PlainNest& nest);
  void ChooseSpans();
  void SetExtents(Tile& box, int64_t Dimension::* step) const;

  std::vector<Dimension> dimensions_;
  int rank_;
  bool has_chunks_;
  bool goes_by_rows_;
  int outermost_ = 0;
  int swept_ = 0;
  int64_t capacity_ = 1;
  int64_t strip_capacity_ = 1;
  int64_t strips_ = 1;
  int64_t reduced_strips_ = 1;
  std::array<uint8_t, kMaxRank> order_{};  // From the dimension that moves fastest.
};

}  // namespace doppio::cpu
