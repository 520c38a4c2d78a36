#include "doppio/core/cpu/accumulator.h"

#include <bit>
#include <cstring>

#include "doppio/core/base/integers.h"

namespace doppio::cpu {
namespace {

int64_t RoomFor(const CompiledLoop& loop, int64_t elements) {
  return RoundUp(elements * loop.outputs.back().size, kGranule) + kGranule;
}

}  // namespace

int64_t Accumulator::ScratchBytes(const CompiledLoop& loop) {
  const auto levels = static_cast<int64_t>(std::bit_width<uint64_t>(loop.tiling.reduced_strips()));
  return 2 * RoomFor(loop, loop.tiling.capacity()) +
         levels * RoomFor(loop, MaxResults(loop.tiling));
}

int64_t Accumulator::MaxResults(const Tiling& tiling) {
  int64_t results = 1;
  for (int d = 0; d < tiling.rank(); ++d) results *= tiling[d].reduced ? 1 : tiling[d].span;
  return results;
}

Accumulator::Accumulator(const CompiledLoop& loop, std::byte* scratch)
    : tiling_(loop.tiling),
      folds_(*loop.folds),
      output_(loop.outputs.back()),
      scratch_(scratch),
      spare_bytes_(RoomFor(loop, tiling_.capacity())),
      level_bytes_(RoomFor(loop, MaxResults(tiling_))) {}

void Accumulator::Start(const Tile& strip) {
  count_ = 1;
  for (int d = tiling_.last(); d >= 0; --d) {
    if (d == tiling_.swept()) swept_stride_ = tiling_[d].reduced ? 0 : count_ * output_.size;
    if (!tiling_[d].reduced) count_ *= strip.extent[d];
  }
  swept_start_ = strip.origin[tiling_.swept()];
  strips_ = levels_ = 0;
}

std::byte* Accumulator::SumsOf(const Tile& piece) const {
  const int last = tiling_.last();
  std::byte* sums =
      Level(levels_ - 1) + (piece.origin[tiling_.swept()] - swept_start_) * swept_stride_;
  const bool is_within_row = !tiling_[last].reduced && tiling_.swept() != last;
  return is_within_row ? sums + piece.origin[last] * output_.size : sums;
}

// The second of a pair is added straight to the first.
void Accumulator::BeginStrips(int64_t count) {
  if ((strips_ & count) == 0) folds_.clear(Level(levels_++), count_);
}

void Accumulator::EndStrips(int64_t count) {
  strips_ += count;
  while (levels_ > std::popcount<uint64_t>(strips_)) MergeTopLevels();
}

void Accumulator::MergeTopLevels() {
  --levels_;
  folds_.combine(Level(levels_ - 1), Level(levels_), count_, {});
}

void Accumulator::BeginPieces(const Tile& tile) {
  if (!tiling_[tiling_.last()].reduced) return;
  pieces_start_ = tile.origin[tiling_.last()];
  folds_.clear(Spare(1), DivideUp(tile.count, kGranule));
}

void Accumulator::AddGranules(const Tile& piece, const std::byte* values) {
  const int64_t size = output_.size;
  const int64_t whole = piece.count / kGranule;
  const int64_t rest = piece.count % kGranule;
  if (whole > 0) folds_.fold_rows(Spare(0), values, whole, kGranule);
  if (rest > 0)
    folds_.fold_rows(Spare(0) + whole * size, values + whole * kGranule * size, 1, rest);
  std::memcpy(Spare(1) + (piece.origin[tiling_.last()] - pieces_start_) / kGranule * size, Spare(0),
              DivideUp(piece.count, kGranule) * size);
}

void Accumulator::EndPieces(const Tile& tile) {
  if (pieces_start_ < 0) return;
  pieces_start_ = -1;
  folds_.fold_rows(Spare(0), Spare(1), 1, DivideUp(tile.count, kGranule));
  folds_.combine(SumsOf(tile), Spare(0), 1, {});
}

void Accumulator::Add(const Tile& piece, const void* values, const Lookaheads& ahead) {
  if (pieces_start_ >= 0) return AddGranules(piece, static_cast<const std::byte*>(values));
  int64_t planes = piece.count;
  int64_t columns = 1;
  int folded = 0;
  for (int d = tiling_.last(); d >= tiling_.outermost(); --d) {
    planes = d == tiling_.outermost() ? 1 : planes / piece.extent[d];
    if (!tiling_[d].reduced) columns *= piece.extent[d];
    for (int64_t rows = tiling_[d].reduced ? piece.extent[d] : 1; rows > 1;) {
      std::byte* spare = Spare(folded++ % 2);
      if (columns == 1) {
        folds_.fold_rows(spare, values, planes, rows);
      } else {
        folds_.fold_columns(spare, values, planes, rows, columns);
      }
      rows = columns == 1 ? 1 : DivideUp(rows, kFoldedAtOnce);
      values = spare;
    }
  }
  folds_.combine(SumsOf(piece), values, columns, folded == 0 ? ahead : Lookaheads());
}

void Accumulator::AddStack(const Tile& tile, const void* values, int64_t stride) {
  folds_.combine_stack(SumsOf(tile), values, tile.count, stride);
}

const std::byte* Accumulator::Finish() {
  while (levels_ > 1) MergeTopLevels();
  return Level(0);
}

void StoreResults(const CompiledLoop& loop, const Tile& strip, const std::byte* results,
                  void* output) {
  const Operand& operand = loop.outputs.back();
  Coordinates extent;
  for (int d = 0; d < loop.tiling.rank(); ++d)
    extent[d] = loop.tiling[d].reduced ? 1 : strip.extent[d];
  std::byte* first = static_cast<std::byte*>(output) + operand.OffsetOf(strip) * operand.size;
  Scatter(*loop.moves, operand, extent, results, first, /*streams=*/false);
}

}  // namespace doppio::cpu
