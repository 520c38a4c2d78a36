#pragma once

#include "doppio/core/cpu/compiler.h"

namespace doppio::cpu {

// A loop that touches more than this would push its own output out of the last-level cache.
inline constexpr int64_t kMinStreamedBytes = 32 << 20;
// A loop that touches less is likely to find its inputs in a core's own cache.
inline constexpr int64_t kMinPrefetchedBytes = 2 << 20;

int64_t TouchedBytes(const Shape& sizes, const std::vector<Access>& operands);

// Decides whether outputs bypass the cache, and what each step prefetches.
void PlanMemoryTraffic(const LoopNest& nest, Traffic traffic, CompiledLoop& loop);

}  // namespace doppio::cpu
