#include "doppio/core/cuda/codegen/reduce_layout.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "doppio/core/base/integers.h"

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
// How many partial results of 16 bytes a thread of the last block may be left to gather.
constexpr int64_t kMostGathered = 16;
// A wave is as many blocks as the GPU holds. One leaves the fewest partial results. Masks and
// narrow loads make blocks end unevenly, and then it takes several to keep the GPU full until the
// end.
constexpr int64_t kUnevenWaves = 4;
// Where the most work goes first, each block of the second wave evens out one of the first.
constexpr int64_t kSortedWaves = 2;
// Skewed chunks waste up to one a row. For columns, they also fix the shape of a block.
constexpr int64_t kShortestSkewedRow = 8;
constexpr int64_t kFewestSkewedColumns = 3;
constexpr int64_t kFewestSkewedRows = 128;
constexpr int64_t kWarpLanes = 32;

bool KeepsInnermost(const LoopNest& nest) { return nest.outputs.back().strides.back() != 0; }

// Along a kept dimension each element of a chunk takes registers for its totals.
int FullWidth(const LoopNest& nest) {
  constexpr int kMostTotalBytes = 64;
  const int width = kVectorBytes / WidestElement(nest, static_cast<int>(nest.sizes.size()) - 1);
  if (!KeepsInnermost(nest)) return width;
  const auto total_bytes = ReducedOutputs(nest).size() * SizeOf(nest.outputs.back().dtype);
  return std::min({width, 8, kMostTotalBytes / static_cast<int>(total_bytes)});
}

// Whether rows that are not whole chunks are worth reading in skewed ones.
bool SuitsSkew(const LoopNest& nest, int width) {
  const int64_t row = nest.sizes.back();
  if (row % width == 0 || !StoredOutputs(nest).empty()) return false;
  if (!KeepsInnermost(nest)) return row >= kShortestSkewedRow * width;
  // A thread must meet the same skew in all its rows.
  const Strides& result = nest.outputs.back().strides;
  return row >= kFewestSkewedColumns * width && std::ranges::count(result, 0) == 1 &&
         nest.sizes[std::ranges::find(result, 0) - result.begin()] >= kFewestSkewedRows;
}

// The first input that moves along every dimension, and would be loaded in whole chunks.
std::optional<size_t> FindLeader(const LoopNest& nest, Chunking chunking) {
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const Access& input = nest.inputs[i];
    chunking.leader = i;
    if (std::ranges::count(input.strides, 0) == 0 && PieceWidth(nest, input, chunking) > 1)
      return i;
  }
  return std::nullopt;
}

Chunking ChooseChunking(const LoopNest& nest) {
  Chunking chunking = {.dimension = static_cast<int>(nest.sizes.size()) - 1};
  if (nest.inputs.size() + nest.outputs.size() > kMaxFusedOperands) return chunking;
  const int full_width = chunking.width = FullWidth(nest);
  if (SuitsSkew(nest, full_width)) chunking.leader = FindLeader(nest, chunking);
  if (!chunking.leader) chunking.width = static_cast<int>(std::gcd(nest.sizes.back(), full_width));
  const int most = std::min(kMostChunks, kFullChunks * full_width / chunking.width);
  chunking.count = ChunksInFlight(nest, chunking, kBytesInFlight, most);
  return chunking;
}

// How far a row of the leader can start past an aligned address, in elements.
int64_t MostSkew(const LoopNest& nest, const Chunking& chunking) {
  const Strides& strides = nest.inputs[*chunking.leader].strides;
  int64_t unit = chunking.width;
  for (int d = 0; d < chunking.dimension; ++d) unit = std::gcd(unit, strides[d]);
  return chunking.width - unit;
}

// Whether threads that lie side by side should have different outputs.
bool SuitsColumns(const LoopNest& nest, const ReduceLayout& layout) {
  if (KeepsInnermost(nest)) return true;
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
  const int64_t total_bytes =
      layout.kept.width * ReducedOutputs(nest).size() * SizeOf(nest.outputs.back().dtype);
  // Larger partial results must all be gathered in one trip.
  const int64_t gathered = total_bytes <= kVectorBytes ? kMostGathered : kLineBytes / total_bytes;
  while (lanes * chunk_bytes > kLineBytes && lanes * lanes * wave / (gathered * kThreads) > kept) {
    lanes /= 2;
  }
  const int64_t adjacent = DivideUp(nest.sizes[layout.kept.dimensions.back()], layout.kept.width);
  lanes = std::max(std::min(lanes, adjacent), kThreads / needed);
  layout.kept.lanes = DivideUp(kept, DivideUp(kept, lanes));
  layout.reduced.lanes = std::min(kThreads / layout.kept.lanes, needed);
}

// Tiles overlap by a chunk, so that each has all of its outputs whatever a row's skew.
void ChooseSkewedColumnLanes(const LoopNest& nest, int64_t wave, ReduceLayout& layout) {
  ChooseColumnLanes(nest, wave, layout);
  const int64_t width = layout.chunking.width;
  const int64_t row = nest.sizes.back();
  const int64_t most_lanes = std::clamp<int64_t>(layout.kept.lanes + 1, 2, kWarpLanes);
  layout.row_parts = DivideUp(row, most_lanes * width - (width - 1));
  layout.span = DivideUp(row, layout.row_parts);
  layout.kept.lanes = DivideUp(layout.span + width - 1, width);
  layout.kept.chunks =
      layout.kept.chunks / DivideUp(row, width) * layout.row_parts * layout.kept.lanes;
  layout.reduced.lanes = kThreads / layout.kept.lanes / width * width;
}

std::optional<uint64_t> MaskOfWholeSum(const LoopNest& nest) {
  if (nest.reduction != Reduction::kSum || nest.outputs.size() > 1) return std::nullopt;
  const std::vector<Instruction>& code = nest.program.code;
  const Instruction* term = &code[nest.program.results.back()];
  while (term->primitive == Primitive::kCast) term = &code[term->args[0]];
  if (term->primitive != Primitive::kSelect) return std::nullopt;
  const Instruction& mask = code[term->args[0]];
  const Instruction& otherwise = code[term->args[2]];
  const bool is_zero = otherwise.primitive == Primitive::kConstant && otherwise.immediate == 0;
  if (mask.primitive != Primitive::kMask || !is_zero) return std::nullopt;
  return mask.immediate;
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
    axis.dimensions.push_back(d);
    if (d == layout.chunking.dimension) {
      axis.width = layout.chunking.width;
      const bool is_skewed = layout.chunking.leader && result[d] == 0;
      layout.row_parts =
          DivideUp(nest.sizes[d] + (is_skewed ? MostSkew(nest, layout.chunking) : 0), axis.width);
      axis.chunks *= layout.row_parts;
    } else {
      axis.chunks *= nest.sizes[d];
    }
  }
  int& count = layout.chunking.count;
  for (; count > kFullChunks && count / 2 >= layout.reduced.chunks; count /= 2) {
    layout.has_little_in_flight = true;
  }

  const int64_t wave = multiprocessors * (kResidentThreads / kThreads);
  layout.kept_lanes_are_adjacent = SuitsColumns(nest, layout);
  if (layout.chunking.leader && KeepsInnermost(nest)) {
    ChooseSkewedColumnLanes(nest, wave, layout);
  } else if (layout.kept_lanes_are_adjacent) {
    ChooseColumnLanes(nest, wave, layout);
  } else {
    ChooseRowLanes(wave, layout);
  }
  const bool is_even = nest.affines.empty() && layout.chunking.width == FullWidth(nest);
  layout.mask = MaskOfWholeSum(nest);
  if (layout.mask && layout.kept.dimensions.size() == 1)
    layout.work_slope = nest.affines[*layout.mask].steps[layout.kept.dimensions.front()];
  const int64_t uneven_waves = layout.work_slope != 0 ? kSortedWaves : kUnevenWaves;
  ChooseSplits(wave, is_even ? 1 : uneven_waves, layout);
  return layout;
}

}  // namespace doppio::cuda
