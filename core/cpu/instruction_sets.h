#pragma once

#include <cstddef>

// Include this before Highway. Each target costs build time, so there are only these.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_SCALAR))
#define HWY_BROKEN_EMU128 1

namespace doppio::cpu {

// The best instruction set that is allowed now, as an index into the tables that HWY_EXPORT makes.
// Highway's own choice is global, and is left to the host program.
size_t CurrentInstructionSet();

}  // namespace doppio::cpu

#define DOPPIO_DISPATCH(function) HWY_DISPATCH_TABLE(function)[CurrentInstructionSet()]
