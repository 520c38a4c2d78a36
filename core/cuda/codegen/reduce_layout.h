#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "doppio/core/cuda/codegen/chunks.h"

namespace doppio::cuda {

// How a reduction is shared among threads. In each round, a thread takes `chunking.count` chunks.
struct ReduceLayout {
  static constexpr int kMostThreads = 256;

  // The kept or the reduced dimensions, flattened.
  struct Axis {
    std::vector<int> dimensions{};
    int width = 1;       // Of a chunk, which lies along the axis that has the innermost dimension.
    int64_t chunks = 1;  // Along the whole axis.
    int64_t lanes = 1;   // A block has kept.lanes x reduced.lanes threads.
  };

  Chunking chunking{};
  Axis kept{};
  Axis reduced{};
  bool kept_lanes_are_adjacent = false;
  bool has_little_in_flight = false;  // For a thread, so that the GPU needs all it can hold.
  int64_t tiles = 1;                  // Blocks along the kept axis.
  int64_t splits = 1;                 // Blocks along the reduced axis.
  // With skewed chunks. If the innermost dimension is reduced, a row has this many chunks. If it is
  // kept, a row has this many tiles, each with `span` outputs.
  int64_t row_parts = 1;
  int64_t span = 0;
  // The affine function of a mask outside which the loop only adds zeros to a sum, and its step
  // along the kept axis. Unless that is 0, the tiles with the most work go first.
  std::optional<uint64_t> mask{};
  int64_t work_slope = 0;

  bool has_skewed_rows() const { return chunking.leader && span == 0; }
  bool has_skewed_columns() const { return span > 0; }
  // The reduced chunks that a block takes at once. The splits take rounds in turn.
  int64_t round() const { return reduced.lanes * chunking.count; }
};

ReduceLayout ChooseReduceLayout(const LoopNest& nest, int multiprocessors);

}  // namespace doppio::cuda
