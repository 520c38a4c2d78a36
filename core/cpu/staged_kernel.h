#pragma once

#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

// For a loop that is not plain. It takes a block of rows through all the stages while the block is
// in the cache; where rows are too long or too few for that, threads share each stage.
Kernel PrepareStages(const LoopNest& nest, KernelResources& resources);

}  // namespace doppio::cpu
