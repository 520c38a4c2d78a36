#pragma once

#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

// Compiles a loop to Highway primitives over cache-sized tiles, for the best instruction set that
// is allowed now. The result does not depend on resources.threads().
Kernel PrepareLoop(const LoopNest& nest, KernelResources& resources);

}  // namespace doppio::cpu
