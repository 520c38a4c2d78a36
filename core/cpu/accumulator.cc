#include "doppio/core/cpu/accumulator.h"

#include <cstring>
#include <utility>

namespace doppio::cpu {
namespace {

// How many pieces, or sums from the level below, one level takes before it is carried up.
constexpr int64_t kFanIn = 32;

int64_t LevelBytes(const CompiledLoop& loop) {
  return RoundUp(loop.tiling.capacity() * loop.outputs.back().size, kGranule) + kGranule;
}

}  // namespace

int64_t Accumulator::ScratchBytes(const CompiledLoop& loop) {
  int64_t buffers = 2;
  // A tile is cut into no more pieces than it has granules.
  const int64_t pieces = loop.tiling.reduced_tiles() * DivideUp(loop.tiling.capacity(), kGranule);
  for (int64_t left = pieces; left >= kFanIn; left /= kFanIn) ++buffers;
  return buffers * LevelBytes(loop);
}

int64_t Accumulator::MaxResults(const Tiling& tiling) {
  int64_t results = 1;
  for (int d = 0; d < tiling.rank(); ++d) results *= tiling[d].reduced ? 1 : tiling[d].block;
  return results;
}

Accumulator::Accumulator(const CompiledLoop& loop, std::byte* scratch)
    : tiling_(loop.tiling),
      folds_(*loop.folds),
      moves_(*loop.moves),
      output_(loop.outputs.back()),
      scratch_(scratch),
      level_bytes_(LevelBytes(loop)) {}

void Accumulator::Start(const Tile& tile) {
  count_ = 1;
  for (int d = 0; d < tiling_.rank(); ++d) {
    extent_[d] = tile.extent[d];
    if (tiling_[d].reduced) extent_[d] = d == tiling_.last() ? 1 : tiling_[d].block;
    count_ *= extent_[d];
  }
  row_start_ = tile.origin[tiling_.last()];
  pieces_ = 0;
  folds_.clear(Level(0), count_);
}

void Accumulator::Add(const Tile& piece, const void* values) {
  const int last = tiling_.last();
  if (tiling_[last].reduced) {
    const int64_t rows = tiling_.is_rows() ? 1 : piece.count / piece.extent[last];
    folds_.fold_rows(Spare(), values, rows, piece.extent[last]);
    folds_.combine(Level(0), Spare(), rows);
  } else {
    const int64_t skipped = piece.origin[last] - row_start_;
    folds_.combine(Level(0) + skipped * output_.size, values, piece.count);
  }
  if (++pieces_ % kFanIn == 0) Carry();
}

// Each level holds as many items as its digit of `pieces_` says.
void Accumulator::Carry() {
  int level = 0;
  for (int64_t items = pieces_; items % kFanIn == 0; ++level) {
    items /= kFanIn;
    if (items % kFanIn == 1) {
      std::memcpy(Level(level + 1), Level(level), count_ * output_.size);
    } else {
      folds_.combine(Level(level + 1), Level(level), count_);
    }
  }
  folds_.clear(Level(0), count_);
}

const std::byte* Accumulator::Finish() {
  int level = 1;
  for (int64_t items = pieces_ / kFanIn; items > 0; items /= kFanIn, ++level) {
    if (items % kFanIn != 0) folds_.combine(Level(0), Level(level), count_);
  }
  std::byte* values = Level(0);
  std::byte* spare = Spare();
  int64_t planes = 1;
  int64_t columns = count_;
  for (int d = tiling_.outermost(); d < tiling_.last(); ++d) {
    columns /= extent_[d];
    if (!tiling_[d].reduced) {
      planes *= extent_[d];
    } else if (extent_[d] > 1) {
      folds_.fold_columns(spare, values, planes, extent_[d], columns);
      std::swap(values, spare);
    }
  }
  return values;
}

const std::byte* Accumulator::Merge(std::byte* partials, int64_t parts) {
  folds_.fold_columns(Spare(), partials, 1, parts, MaxResults(tiling_));
  return Spare();
}

void Accumulator::Store(const Tile& tile, const std::byte* results, void* output) const {
  Coordinates extent;
  for (int d = 0; d < tiling_.rank(); ++d) extent[d] = tiling_[d].reduced ? 1 : tile.extent[d];
  std::byte* first = static_cast<std::byte*>(output) + output_.OffsetOf(tile) * output_.size;
  Scatter(moves_, output_, extent, results, first, /*streams=*/false);
}

}  // namespace doppio::cpu
