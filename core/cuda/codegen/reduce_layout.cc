#include "doppio/core/cuda/codegen/reduce_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "doppio/core/integers.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kThreads = ReduceLayout::kMostThreads;
constexpr int kBytesInFlight = 128;
constexpr int kFullChunks = 4;
constexpr int kMostChunks = 16;
// Neighbouring threads should read at least a cache line together, and gain nothing past this.
constexpr int kLineBytes = 128;
constexpr int kWidestTileBytes = 512;
// A thread adds at most this many subtotals one after another, which bounds the rounding error.
constexpr int64_t kMostRounds = 64;
// Combining splits takes as long as about this many rounds.
constexpr int64_t kRoundsWorthSplitting = 4;
// How many partial results a thread of the last block may be left to gather.
constexpr int64_t kMostGathered = 16;
// A wave is as many blocks as the GPU holds. One leaves the fewest partial results. Masks and
// narrow loads make blocks end unevenly, and then it takes several to keep the GPU full until the
// end.
constexpr int64_t kUnevenWaves = 4;

// Along a kept dimension each element of a chunk takes a register for its total.
int FullWidth(const LoopNest& nest) {
  const int widest = WidestElement(nest, static_cast<int>(nest.sizes.size()) - 1);
  return std::min(kVectorBytes / widest, nest.outputs.back().strides.back() != 0 ? 8 : 16);
}

Chunking ChooseChunking(const LoopNest& nest) {
  Chunking chunking = {.dimension = static_cast<int>(nest.sizes.size()) - 1};
  if (nest.inputs.size() + nest.outputs.size() > kMaxFusedOperands) return chunking;
  const int full_width = FullWidth(nest);
  chunking.width = static_cast<int>(std::gcd(nest.sizes.back(), full_width));
  const int most = std::min(kMostChunks, kFullChunks * full_width / chunking.width);
  chunking.count = ChunksInFlight(nest, chunking, kBytesInFlight, most);
  return chunking;
}

// Whether threads that lie side by side should have different outputs.
bool SuitsColumns(const LoopNest& nest, const ReduceLayout& layout) {
  if (nest.outputs.back().strides.back() != 0) return true;
  const int64_t run_bytes = nest.sizes.back() * WidestElement(nest, layout.chunking.dimension);
  return layout.reduced.dimensions.size() > 1 && !layout.kept.dimensions.empty() &&
         run_bytes < kLineBytes;
}

// Rows: neighbouring threads share an output. They are as few as one round needs, or as leave many
// waves of blocks.
void ChooseRowLanes(int64_t wave, ReduceLayout& layout) {
  const auto needed = static_cast<uint64_t>(DivideUp(layout.reduced.chunks, layout.chunking.count));
  int64_t lanes = std::min(kThreads, static_cast<int64_t>(std::bit_ceil(needed)));
  while (lanes > 32 && layout.kept.chunks >= 16 * wave * kThreads / lanes) lanes /= 2;
  layout.reduced.lanes = lanes;
  layout.kept.lanes = std::min(layout.kept.chunks, kThreads / lanes);
}

// Columns: neighbouring threads have neighbouring outputs. A narrow result gets narrow tiles, or
// it would have so many splits that gathering them took long.
void ChooseColumnLanes(const LoopNest& nest, int64_t wave, ReduceLayout& layout) {
  const int64_t kept = layout.kept.chunks;
  const int64_t needed = DivideUp(layout.reduced.chunks, layout.chunking.count);
  const int chunk_bytes = WidestElement(nest, layout.chunking.dimension) * layout.chunking.width;
  int64_t lanes = std::min<int64_t>(kWidestTileBytes / chunk_bytes, kThreads / 2);
  while (lanes * chunk_bytes > kLineBytes &&
         lanes * lanes * wave / (kMostGathered * kThreads) > kept) {
    lanes /= 2;
  }
  const int64_t adjacent = nest.sizes[layout.kept.dimensions.back()] / layout.kept.width;
  lanes = std::max(std::min(lanes, adjacent), kThreads / needed);
  layout.kept.lanes = DivideUp(kept, DivideUp(kept, lanes));
  layout.reduced.lanes = std::min(kThreads / layout.kept.lanes, needed);
}

void ChooseSplits(int64_t wave, int64_t most_waves, ReduceLayout& layout) {
  layout.tiles = DivideUp(layout.kept.chunks, layout.kept.lanes);
  const int64_t rounds = DivideUp(layout.reduced.chunks, layout.round());
  if (rounds <= kRoundsWorthSplitting) return;
  const int64_t to_fill = std::min(wave / layout.tiles, rounds);
  const int64_t to_balance =
      std::min(most_waves * wave / layout.tiles, rounds / (2 * kRoundsWorthSplitting));
  layout.splits = std::max({to_fill, to_balance, DivideUp(rounds, kMostRounds)});
}

}  // namespace

ReduceLayout ChooseReduceLayout(const LoopNest& nest, int multiprocessors) {
  ReduceLayout layout = {.chunking = ChooseChunking(nest)};
  const Strides& result = nest.outputs.back().strides;
  for (int d = 0; d < std::ssize(result); ++d) {
    ReduceLayout::Axis& axis = result[d] == 0 ? layout.reduced : layout.kept;
    if (d == layout.chunking.dimension) axis.width = layout.chunking.width;
    axis.dimensions.push_back(d);
    axis.chunks *= nest.sizes[d] / axis.width;
  }
  int& count = layout.chunking.count;
  for (; count > kFullChunks && count / 2 >= layout.reduced.chunks; count /= 2) {
    layout.has_little_in_flight = true;
  }

  const int64_t wave = multiprocessors * (kResidentThreads / kThreads);
  layout.kept_lanes_are_adjacent = SuitsColumns(nest, layout);
  if (layout.kept_lanes_are_adjacent) {
    ChooseColumnLanes(nest, wave, layout);
  } else {
    ChooseRowLanes(wave, layout);
  }
  const bool is_even = nest.affines.empty() && layout.chunking.width == FullWidth(nest);
  ChooseSplits(wave, is_even ? 1 : kUnevenWaves, layout);
  return layout;
}

}  // namespace doppio::cuda
