#pragma once

// What hand-written CPU kernels share.

#include <atomic>
#include <cstdint>

#include "doppio/core/cpu/threads.h"
#include "doppio/core/kernel.h"

namespace doppio::cpu {

// Several threads may report at once.
inline void ReportFault(const KernelCall& call, int32_t fault) {
  std::atomic_ref(*call.status).store(fault, std::memory_order_relaxed);
}

}  // namespace doppio::cpu
