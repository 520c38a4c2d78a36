#pragma once

#include <cstddef>
#include <cstdint>

#include "doppio/core/cpu/compiler.h"

namespace doppio::cpu {

// Reduces the tiles that feed one box of the output. Each tile is folded along its reduced
// dimensions, and the strips' sums then continue the same tree: see Folds.
class Accumulator {
 public:
  static int64_t ScratchBytes(const CompiledLoop& loop);
  // The most elements of the output that a strip feeds.
  static int64_t MaxResults(const Tiling& tiling);

  Accumulator(const CompiledLoop& loop, std::byte* scratch);

  // Begins the box that `strip` feeds.
  void Start(const Tile& strip);
  // Whether kStackDepth strips would now be a whole branch of the tree.
  bool takes_stack() const { return strips_ % kStackDepth == 0; }
  // These enclose the tiles of one strip, or of a stack of them.
  void BeginStrips(int64_t count);
  void EndStrips(int64_t count);
  // These enclose the pieces of a one-row tile, which begin at whole granules and may leave gaps.
  void BeginPieces(const Tile& tile);
  void EndPieces(const Tile& tile);
  // `piece` is a tile, or a piece of one.
  void Add(const Tile& piece, const void* values, const Lookaheads& ahead);
  // Adds a tile with no reduced extent, and those of the next strips, which lie `stride` apart.
  void AddStack(const Tile& tile, const void* values, int64_t stride);
  // The box's results, dense. They last until the next call.
  const std::byte* Finish();

 private:
  void AddGranules(const Tile& piece, const std::byte* values);
  void MergeTopLevels();
  std::byte* SumsOf(const Tile& piece) const;
  std::byte* Spare(int which) const { return scratch_ + which * spare_bytes_; }
  std::byte* Level(int level) const { return Spare(2) + level * level_bytes_; }

  const Tiling& tiling_;
  const Folds& folds_;
  const Operand& output_;
  std::byte* scratch_;
  int64_t spare_bytes_;
  int64_t level_bytes_;
  int64_t count_ = 0;  // Of a level.
  int64_t swept_start_ = 0;
  int64_t swept_stride_ = 0;  // In bytes.
  int64_t pieces_start_ = -1;
  int64_t strips_ = 0;
  int levels_ = 0;  // One for each bit that is set in `strips_`.
};

// Writes the results of the box that `strip` feeds.
void StoreResults(const CompiledLoop& loop, const Tile& strip, const std::byte* results,
                  void* output);

}  // namespace doppio::cpu
