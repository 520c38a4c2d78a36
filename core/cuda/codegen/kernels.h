#pragma once

#include <optional>

#include "doppio/core/cuda/codegen/generate.h"

namespace doppio::cuda {

// A thread takes consecutive elements of the flattened nest.
GeneratedKernel FlatKernel(const LoopNest& nest);
// A block turns a tile of each transposed input in shared memory. Nothing if none is worth it.
std::optional<GeneratedKernel> TileKernel(const LoopNest& nest);
// Threads share the rows of a loop with reductions. Nothing if its rows do not fit.
std::optional<GeneratedKernel> RowKernel(const LoopNest& nest, const Target& target);

}  // namespace doppio::cuda
