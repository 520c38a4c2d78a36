#pragma once

#include <optional>

#include "doppio/core/cuda/codegen/generate.h"

namespace doppio::cuda {

// Of a block of the first two.
inline constexpr int kPointwiseThreads = 256;

// A thread takes one element of the flattened nest, or consecutive ones.
Function FlatKernel(const LoopNest& nest, bool in_chunks);
// A block turns a tile of each transposed input in shared memory. Nothing if none is worth it.
std::optional<Function> TileKernel(const LoopNest& nest);
// Threads share the rows of a loop with reductions. Nothing if its rows do not fit.
std::optional<Function> RowKernel(const LoopNest& nest, const Target& target);

}  // namespace doppio::cuda
