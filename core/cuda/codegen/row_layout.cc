#include "doppio/core/cuda/codegen/row_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "doppio/core/base/integers.h"

namespace doppio::cuda {
namespace {

constexpr int64_t kWarpLanes = 32;
constexpr int64_t kMostFarLanes = 32;
constexpr int64_t kMostRounds = 256;
constexpr int kRowBytesInFlight = 128;
constexpr int kMostRowChunks = 16;
constexpr int kMostResidentElements = 32;
// The registers and the shared memory that a thread has for the totals of all reductions.
constexpr int64_t kMostTotalBytes = 64;
constexpr int64_t kLineBytes = 128;
// Gathering splits takes as long as about this many rounds of an idle GPU.
constexpr int64_t kRoundsWorthSplitting = 4;

int64_t PowerOfTwoFrom(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }
int64_t PowerOfTwoUpTo(int64_t n) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(n, 1)));
}

class LayoutChooser {
 public:
  LayoutChooser(const LoopNest& nest, const Target& target)
      : nest_(nest), target_(target), last_(static_cast<int>(nest.sizes.size()) - 1) {
    for (const Instruction& instruction : nest.program.code)
      total_bytes_ += instruction.reduces() ? static_cast<int64_t>(SizeOf(instruction.dtype)) : 0;
    layout_.is_resident = LastPhase(nest) > 0;
    ChooseChunks();
  }

  std::optional<RowLayout> Choose() && {
    const int64_t run_bytes = nest_.sizes.back() * WidestElement(nest_, last_);
    const bool has_short_runs = layout_.row.dimensions.size() > 1 &&
                                !layout_.kept.dimensions.empty() && run_bytes < kLineBytes;
    KeepsInnermost() || has_short_runs ? ChooseForColumns() : ChooseForRows();
    const int64_t far_needed = DivideUp(layout_.row.chunks, layout_.span());
    if (!layout_.is_resident) {
      layout_.far_lanes = std::min(far_needed, MostFarLanes(RowLayout::kThreads));
    } else if (!FitRegisters(far_needed)) {
      return std::nullopt;
    }
    // Short rows leave room for more of them.
    const int64_t room = RowLayout::kThreads / (layout_.near_lanes * layout_.far_lanes);
    const int64_t lanes = layout_.splits > 1 || far_needed > layout_.far_lanes
                              ? layout_.kept_lanes
                              : std::max(layout_.kept_lanes, room);
    layout_.tiles = DivideUp(layout_.kept.chunks, lanes);
    layout_.kept_lanes = std::has_single_bit<uint64_t>(lanes) && layout_.tiles > 2
                             ? lanes
                             : DivideUp(layout_.kept.chunks, layout_.tiles);
    if (!layout_.is_resident) ChooseSplits(DivideUp(far_needed, layout_.far_lanes));
    return std::move(layout_);
  }

 private:
  bool KeepsInnermost() const { return (nest_.row & AxisBit(last_)) == 0; }
  int64_t ChunkBytes() const {
    return int64_t{WidestElement(nest_, last_)} * layout_.chunking.width;
  }
  int64_t MostFarLanes(int64_t threads) const {
    return std::min(kMostFarLanes,
                    PowerOfTwoUpTo(threads / (layout_.near_lanes * layout_.kept_lanes)));
  }

  void ChooseChunks() {
    Chunking& chunking = layout_.chunking = {.dimension = last_};
    if (nest_.inputs.size() + nest_.outputs.size() <= kMaxFusedOperands) {
      int full = kVectorBytes / WidestElement(nest_, last_);
      if (KeepsInnermost())
        full =
            std::min({full, 8, static_cast<int>(PowerOfTwoUpTo(kMostTotalBytes / total_bytes_))});
      chunking.width = static_cast<int>(std::gcd(nest_.sizes.back(), full));
      const int elements = layout_.is_resident ? kMostResidentElements : 8 * full;
      chunking.count =
          ChunksInFlight(nest_, chunking, kRowBytesInFlight,
                         std::min(kMostRowChunks, std::min(elements, 64) / chunking.width));
    }
    for (int d = 0; d <= last_; ++d) {
      RowLayout::Axis& axis = (nest_.row & AxisBit(d)) != 0 ? layout_.row : layout_.kept;
      axis.dimensions.push_back(d);
      if (d == last_) axis.width = chunking.width;
      axis.chunks *= nest_.sizes[d] / (d == last_ ? chunking.width : 1);
    }
  }

  // Neighbouring threads share a row. In a short one, they still read half a line together.
  void ChooseForRows() {
    int& count = layout_.chunking.count;
    const int64_t chunks = PowerOfTwoFrom(layout_.row.chunks);
    const int64_t fewest = std::min({chunks, kWarpLanes, kLineBytes / 2 / ChunkBytes()});
    count = static_cast<int>(std::min<int64_t>(count, chunks / fewest));
    layout_.near_lanes = std::min(kWarpLanes, chunks / count);
  }

  // Neighbouring threads have neighbouring rows. Few rows get narrow tiles, or there would be so
  // many splits that gathering them took long.
  void ChooseForColumns() {
    constexpr int64_t kFewestTiles = 16;
    const int64_t run =
        KeepsInnermost() ? 1 : PowerOfTwoUpTo(nest_.sizes.back() / layout_.chunking.width);
    const int64_t bytes = run * ChunkBytes();
    const int64_t tile_bytes =
        layout_.is_resident ? kLineBytes
                            : std::clamp(PowerOfTwoUpTo(layout_.kept.chunks * bytes / kFewestTiles),
                                         kLineBytes, 4 * kLineBytes);
    layout_.kept_lanes =
        std::clamp<int64_t>(tile_bytes / bytes, 1,
                            std::min(layout_.kept.chunks, std::max<int64_t>(kWarpLanes / run, 1)));
    layout_.near_lanes =
        std::clamp(RowLayout::kThreads / kMostFarLanes / PowerOfTwoFrom(layout_.kept_lanes),
                   std::min(run, kWarpLanes), kWarpLanes);
  }

  // Tries one block, then a cluster of ever larger ones, and then more elements for each thread.
  bool FitRegisters(int64_t far_needed) {
    const int64_t lanes = layout_.near_lanes * layout_.kept_lanes;
    const int64_t most_threads = MostResidentThreads(layout_.near_lanes);
    const auto fits_a_block = [&](int64_t threads) {
      return far_needed <= std::min(kMostFarLanes, threads / lanes);
    };
    if (fits_a_block(target_.most_cluster > 1 ? most_threads / 2 : most_threads)) {
      layout_.far_lanes = far_needed;
      return true;
    }
    for (int64_t threads = RowLayout::kThreads; threads <= most_threads; threads *= 2) {
      layout_.far_lanes = MostFarLanes(threads);
      layout_.splits = DivideUp(far_needed, layout_.far_lanes);
      if (layout_.splits <= target_.most_cluster) return true;
    }
    int& count = layout_.chunking.count;
    if (count == kMostRowChunks || 2 * count * layout_.chunking.width > kMostResidentElements)
      return false;
    count *= 2;
    layout_.splits = 1;
    return FitRegisters(DivideUp(far_needed, 2));
  }

  // The time is counted in rounds of a full GPU. A wave is as many blocks as it holds.
  void ChooseSplits(int64_t all_rounds) {
    constexpr double kBlockOverhead = 0.15;
    constexpr double kGatherRound = 0.25;
    constexpr double kThinWave = 0.6;  // Fewer blocks no longer fill the memory's queues.
    layout_.rounds = all_rounds;
    if (all_rounds <= kRoundsWorthSplitting) return;
    const double wave = 1.0 * target_.multiprocessors * kResidentThreads / RowLayout::kThreads;
    const int64_t at_once = RowLayout::kSplitsAtOnce * layout_.near_lanes * layout_.far_lanes;
    double least = INFINITY;
    for (int64_t rounds = 1; rounds <= std::min(kMostRounds, PowerOfTwoFrom(all_rounds));
         rounds *= 2) {
      const int64_t splits = DivideUp(all_rounds, rounds);
      const double waves = static_cast<double>(layout_.tiles * splits) / wave;
      // Under a mask, blocks end unevenly.
      const double last =
          nest_.affines.empty() ? std::max(waves - std::ceil(waves) + 1, kThinWave) : 2;
      const double time =
          (std::ceil(waves) - 1 + last) *
              (static_cast<double>(std::min(rounds, all_rounds)) + kBlockOverhead) +
          (splits > 1 ? kGatherRound * static_cast<double>(DivideUp(splits, at_once)) : 0);
      if (time >= least || splits > kMostRounds * at_once) continue;
      least = time;
      layout_.rounds = rounds;
      layout_.splits = splits;
    }
    Require(least < INFINITY, "a reduction over the shape ", nest_.sizes,
            " is too long for the GPU");
  }

  const LoopNest& nest_;
  const Target& target_;
  const int last_;
  int64_t total_bytes_ = 0;
  RowLayout layout_;
};

}  // namespace

std::optional<RowLayout> ChooseRowLayout(const LoopNest& nest, const Target& target) {
  return LayoutChooser(nest, target).Choose();
}

std::optional<RowLayout> LayoutInOneBlock(const LoopNest& nest, int threads) {
  const int64_t warps = threads / kWarpLanes;
  const int64_t kept_lanes = PowerOfTwoFrom(nest.sizes[0]);
  if (kept_lanes > warps) return std::nullopt;
  const int64_t each = PowerOfTwoFrom(DivideUp(nest.sizes[1], threads / kept_lanes));
  const int64_t width =
      std::gcd(nest.sizes[1], std::min<int64_t>(each, kVectorBytes / WidestElement(nest, 1)));
  if (each > kMostResidentElements || each / width > kMostRowChunks) return std::nullopt;
  return RowLayout{.chunking = {1, static_cast<int>(width), static_cast<int>(each / width)},
                   .kept = {{0}, 1, nest.sizes[0]},
                   .row = {{1}, static_cast<int>(width), nest.sizes[1] / width},
                   .near_lanes = kWarpLanes,
                   .kept_lanes = kept_lanes,
                   .far_lanes = warps / kept_lanes,
                   .is_resident = true};
}

}  // namespace doppio::cuda
