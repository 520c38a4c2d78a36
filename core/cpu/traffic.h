#pragma once

#include "doppio/core/cpu/compiler.h"

namespace doppio::cpu {

// Decides whether outputs bypass the cache, and what each step prefetches.
void PlanMemoryTraffic(CompiledLoop& loop);

}  // namespace doppio::cpu
