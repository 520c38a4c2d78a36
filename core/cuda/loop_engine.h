#pragma once

#include <span>

#include "doppio/core/cuda/codegen/kernel_writer.h"
#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

// Kernels for the current GPU. Threads compile side by side, and each distinct source is compiled
// and loaded once.
namespace doppio::cuda {

Kernel LoadKernel(GeneratedKernel generated, KernelResources& resources);

// One loop, or several that do not reduce and share a launch.
Kernel PrepareLoops(std::span<const LoopNest> nests, KernelResources& resources);

}  // namespace doppio::cuda
