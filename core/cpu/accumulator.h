#pragma once

#include <cstddef>
#include <cstdint>

#include "doppio/core/cpu/compiler.h"

namespace doppio::cpu {

// Reduces the tiles that feed one box of the output. A tile's rows are folded at once if they are
// reduced; otherwise tiles are combined element by element, in a cascade that keeps the error of
// a sum logarithmic, and the other reduced dimensions are folded at the end.
class Accumulator {
 public:
  static int64_t ScratchBytes(const CompiledLoop& loop);
  // The most partial sums that are kept, and the most elements of the output that a strip feeds.
  static int64_t MaxSums(const Tiling& tiling);
  static int64_t MaxResults(const Tiling& tiling);

  Accumulator(const CompiledLoop& loop, std::byte* scratch);

  // Begins the box that `strip` feeds.
  void Start(const Tile& strip);
  // `piece` is a tile, or a part of a one-row tile.
  void Add(const Tile& piece, const void* values, const Lookaheads& ahead);
  // Adds a tile whose rows are kept, and those of the next strips, which lie `stride` apart.
  void AddStack(const Tile& tile, const void* values, int64_t stride);
  void EndStrip();
  // The box's results, dense. They last until the next call.
  const std::byte* Finish();

 private:
  std::byte* SumsOf(const Tile& piece) const;
  std::byte* Spare() const { return scratch_; }
  std::byte* Level(int level) const { return scratch_ + (level + 1) * level_bytes_; }

  const Tiling& tiling_;
  const Folds& folds_;
  const Operand& output_;
  std::byte* scratch_;
  int64_t level_bytes_;
  Coordinates extent_;  // Of a level.
  int64_t count_ = 0;
  int64_t swept_start_ = 0;
  int64_t swept_stride_ = 0;  // In bytes.
  int64_t strips_ = 0;
};

// Writes the results of the box that `strip` feeds.
void StoreResults(const CompiledLoop& loop, const Tile& strip, const std::byte* results,
                  void* output);

}  // namespace doppio::cpu
