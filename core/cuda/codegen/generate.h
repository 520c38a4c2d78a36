#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "doppio/core/cuda/codegen/kernel_writer.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cuda {

std::string_view Prelude();

// The GPU that a kernel is for.
struct Target {
  int multiprocessors = 1;
  int most_cluster = 1;  // In blocks.
};

// Nothing if the loop needs a kernel for each phase, since its rows do not fit a cluster.
std::optional<GeneratedKernel> GenerateKernel(const LoopNest& nest, const Target& target);

// One kernel for loops that do not reduce, each with blocks of its own. Their operands follow one
// another.
GeneratedKernel GenerateBundle(std::span<const LoopNest> nests);

// These two are for the kernels of layers, and take a nest of [rows, columns].
//
// One block of `threads` runs all of it, as block 0 of a loop. Nothing if it does not fit their
// registers.
std::optional<Function> GeneratePrologue(const LoopNest& nest, int threads);
// Its input 0 is not loaded: Run(inputs, outputs, p, sums[chunks][width], rows[chunks],
// columns[chunks], wanted[chunks]) takes it as float32. The width divides the columns.
Function GenerateEpilogue(const LoopNest& nest, int chunks, int width);

}  // namespace doppio::cuda
