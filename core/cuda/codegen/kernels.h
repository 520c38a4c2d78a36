#pragma once

#include <optional>

#include "doppio/core/cuda/codegen/generate.h"

namespace doppio::cuda {

// A thread takes consecutive elements of the flattened nest.
GeneratedKernel FlatKernel(const LoopNest& nest);
// A block turns a tile of each transposed input in shared memory. Nothing if none is worth it.
std::optional<GeneratedKernel> TileKernel(const LoopNest& nest);
// A block reduces one split of a tile of the result, and the last to finish combines the splits.
GeneratedKernel ReduceKernel(const LoopNest& nest, int multiprocessors);

}  // namespace doppio::cuda
