#pragma once

#include <optional>
#include <vector>

#include "doppio/core/cuda/codegen/chunks.h"
#include "doppio/core/cuda/codegen/generate.h"

namespace doppio::cuda {

// How the rows of a loop with reductions are shared among threads. folds.cuh names the levels.
struct RowLayout {
  static constexpr int kThreads = 256;
  static constexpr int kSplitsAtOnce = 8;  // Those that a thread of the last block gathers.

  // The kept dimensions or those of the row, flattened.
  struct Axis {
    std::vector<int> dimensions{};
    int width = 1;       // Of a chunk, which lies along the axis that has the innermost dimension.
    int64_t chunks = 1;  // Along the whole axis.
  };

  Chunking chunking{};
  Axis kept{};
  Axis row{};
  int64_t near_lanes = 1;
  int64_t kept_lanes = 1;
  int64_t far_lanes = 1;
  int64_t rounds = 1;
  int64_t tiles = 1;   // Blocks along the kept axis.
  int64_t splits = 1;  // Blocks along a row.
  // Elements need the totals, so the row stays in registers. Splits are then a cluster.
  bool is_resident = false;

  int64_t threads() const { return near_lanes * kept_lanes * far_lanes; }
  // The chunks of a row that one far lane takes in a round.
  int64_t span() const { return near_lanes * chunking.count; }
};

// Shared memory has a total for each group of near lanes.
inline int64_t MostResidentThreads(int64_t near_lanes) { return near_lanes == 1 ? 512 : 1024; }

// Nothing if the rows would have to stay in registers, and do not fit.
std::optional<RowLayout> ChooseRowLayout(const LoopNest& nest, const Target& target);
// The same for a nest of [rows, columns] that one block takes whole, with every thread.
std::optional<RowLayout> LayoutInOneBlock(const LoopNest& nest, int threads);

}  // namespace doppio::cuda
