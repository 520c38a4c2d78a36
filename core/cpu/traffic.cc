#include "doppio/core/cpu/traffic.h"

#include <algorithm>
#include <vector>

#include "doppio/core/base/integers.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kAheadOfChunk = 2 * kChunk;

// Whether a tile is added to the sums as it is, with no fold of its own.
bool HasNoReducedExtent(const Tiling& tiling) {
  for (int d = 0; d < tiling.rank(); ++d) {
    if (tiling[d].reduced && tiling[d].block > 1) return false;
  }
  return true;
}

bool OnlyFoldsColumns(const CompiledLoop& loop) {
  const Routine& routine = loop.routines[0];
  return loop.folds != nullptr && HasNoReducedExtent(loop.tiling) && loop.masks.empty() &&
         loop.inputs.size() == 1 && loop.inputs[0].layout == Layout::kDense &&
         routine.ops.empty() && routine.sinks.empty() && routine.sources.size() == 1 &&
         routine.sources[0].primitive == Primitive::kLoad;
}

// Spreads the next tile along `dimension` of each dense input evenly over the routine's passes.
void PlanPrefetches(const CompiledLoop& loop, int dimension, Routine& routine) {
  std::vector<Prefetch> inputs;
  for (const Source& source : routine.sources) {
    if (source.primitive != Primitive::kLoad) continue;
    const Operand& input = loop.inputs[source.index];
    if (input.layout != Layout::kDense || input.strides[dimension] == 0) continue;
    const int64_t ahead = loop.tiling.has_chunks()
                              ? kAheadOfChunk
                              : input.strides[dimension] * loop.tiling[dimension].block;
    inputs.push_back({.slot = source.slot,
                      .bytes_per_granule = static_cast<int32_t>(kGranule) * input.size,
                      .distance = ahead * input.size});
  }
  // Folding rows only reads, and leaves the hardware free to prefetch.
  const bool combines = routine.reduced_slot >= 0 && HasNoReducedExtent(loop.tiling);
  const size_t passes = routine.ops.size() + (combines ? 1 : 0);
  if (inputs.empty() || passes == 0) return;
  // A lone pass that reads straight on is best left to the hardware too.
  const int64_t tile_bytes = loop.tiling.capacity() * inputs[0].bytes_per_granule / kGranule;
  if (passes == 1 && (!combines || inputs[0].distance == tile_bytes)) return;
  routine.prefetches.resize(2 * (routine.ops.size() + 1));
  const size_t shares = std::max<size_t>(2 * passes / inputs.size(), 1);
  for (size_t i = 0; i < std::min(2 * passes, shares * inputs.size()); ++i) {
    Prefetch& prefetch = routine.prefetches[i] = inputs[i % inputs.size()];
    prefetch.bytes_per_granule =
        static_cast<int32_t>(DivideUp(prefetch.bytes_per_granule, shares * 4) * 4);
    prefetch.share = static_cast<int32_t>(i / inputs.size());
  }
}

}  // namespace

int64_t TouchedBytes(const Shape& sizes, const std::vector<Access>& operands) {
  int64_t bytes = 0;
  for (const Access& operand : operands) {
    int64_t elements = 1;
    for (size_t d = 0; d < sizes.size(); ++d) elements *= operand.strides[d] != 0 ? sizes[d] : 1;
    bytes += std::min(elements, kMinStreamedBytes) * static_cast<int64_t>(SizeOf(operand.dtype));
  }
  return bytes;
}

void PlanMemoryTraffic(const LoopNest& nest, Traffic traffic, CompiledLoop& loop) {
  const Tiling& tiling = loop.tiling;
  if (const int d = tiling.fastest_for_strips(); OnlyFoldsColumns(loop) && tiling[d].reduced)
    loop.stacked = d;
  loop.streams = traffic == Traffic::kStreamed;
  if (traffic != Traffic::kByItsSize) return;
  const int64_t bytes =
      TouchedBytes(nest.sizes, nest.inputs) + TouchedBytes(nest.sizes, nest.outputs);
  loop.streams = bytes >= kMinStreamedBytes;
  if (bytes < kMinPrefetchedBytes) return;
  // Under a mask, the next row is a better guess at what will be read than the next tile.
  const bool by_rows = !loop.masks.empty() && tiling.is_rows() && tiling.rank() > 1;
  const int dimension = by_rows ? tiling.last() - 1 : tiling.fastest();
  for (Routine& routine : loop.routines) PlanPrefetches(loop, dimension, routine);
}

}  // namespace doppio::cpu
