#include "doppio/core/cpu/accumulator.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "doppio/core/base/integers.h"

namespace doppio::cpu {
namespace {

// How many strips, or sums from the level below, one level takes before it is carried up.
constexpr int64_t kFanIn = 32;

int64_t LevelBytes(const CompiledLoop& loop) {
  const int64_t elements = std::max(loop.tiling.capacity(), Accumulator::MaxSums(loop.tiling));
  return RoundUp(elements * loop.outputs.back().size, kGranule) + kGranule;
}

// The extent of the partial sums in dimension `d`, where a strip has `extent`.
int64_t SumsAlong(const Tiling& tiling, int d, int64_t extent) {
  if (!tiling[d].reduced) return extent;
  return d == tiling.last() ? 1 : tiling[d].block;
}

}  // namespace

int64_t Accumulator::ScratchBytes(const CompiledLoop& loop) {
  int64_t buffers = 2;
  for (int64_t left = loop.tiling.reduced_strips(); left >= kFanIn; left /= kFanIn) ++buffers;
  return buffers * LevelBytes(loop);
}

int64_t Accumulator::MaxSums(const Tiling& tiling) {
  int64_t sums = 1;
  for (int d = 0; d < tiling.rank(); ++d) sums *= SumsAlong(tiling, d, tiling[d].span);
  return sums;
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
      level_bytes_(LevelBytes(loop)) {}

void Accumulator::Start(const Tile& strip) {
  count_ = 1;
  for (int d = tiling_.last(); d >= 0; --d) {
    if (d == tiling_.swept()) swept_stride_ = tiling_[d].reduced ? 0 : count_ * output_.size;
    extent_[d] = SumsAlong(tiling_, d, strip.extent[d]);
    count_ *= extent_[d];
  }
  swept_start_ = strip.origin[tiling_.swept()];
  strips_ = 0;
  folds_.clear(Level(0), count_);
}

std::byte* Accumulator::SumsOf(const Tile& piece) const {
  const int last = tiling_.last();
  std::byte* sums = Level(0) + (piece.origin[tiling_.swept()] - swept_start_) * swept_stride_;
  const bool is_within_row = !tiling_[last].reduced && tiling_.swept() != last;
  return is_within_row ? sums + piece.origin[last] * output_.size : sums;
}

void Accumulator::Add(const Tile& piece, const void* values, const Lookaheads& ahead) {
  const int last = tiling_.last();
  if (!tiling_[last].reduced) return folds_.combine(SumsOf(piece), values, piece.count, ahead);
  const int64_t rows = tiling_.is_rows() ? 1 : piece.count / piece.extent[last];
  folds_.fold_rows(Spare(), values, rows, piece.extent[last]);
  folds_.combine(SumsOf(piece), Spare(), rows, {});
}

void Accumulator::AddStack(const Tile& tile, const void* values, int64_t stride) {
  folds_.combine_stack(SumsOf(tile), values, tile.count, stride);
}

// Each level holds as many items as its digit of `strips_` says.
void Accumulator::EndStrip() {
  if (++strips_ % kFanIn != 0) return;
  int level = 0;
  for (int64_t items = strips_; items % kFanIn == 0; ++level) {
    items /= kFanIn;
    if (items % kFanIn == 1) {
      std::memcpy(Level(level + 1), Level(level), count_ * output_.size);
    } else {
      folds_.combine(Level(level + 1), Level(level), count_, {});
    }
  }
  folds_.clear(Level(0), count_);
}

const std::byte* Accumulator::Finish() {
  int level = 1;
  for (int64_t items = strips_ / kFanIn; items > 0; items /= kFanIn, ++level) {
    if (items % kFanIn != 0) folds_.combine(Level(0), Level(level), count_, {});
  }
  std::byte* values = Level(0);
  std::byte* spare = Spare();
  int64_t planes = 1;
  int64_t columns = count_;
  for (int d = 0; d < tiling_.last(); ++d) {
    if (extent_[d] == 1) continue;
    columns /= extent_[d];
    if (!tiling_[d].reduced) {
      planes *= extent_[d];
    } else {
      folds_.fold_columns(spare, values, planes, extent_[d], columns);
      std::swap(values, spare);
    }
  }
  return values;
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
