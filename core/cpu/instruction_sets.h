#pragma once

#include <array>
#include <cstddef>

// Include this before Highway. Each target costs build time, so there are only these.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_SCALAR))
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE
// Only Highway's headers are used. Its library spends milliseconds calibrating a timer when it is
// loaded, and its choice of target is global, so that is left to the host program.
#define HWY_IS_DEBUG_BUILD 0

namespace doppio::cpu {

// The best instruction set that is allowed now, as an index into the table below.
size_t CurrentInstructionSet();

}  // namespace doppio::cpu

#ifdef __aarch64__
#define DOPPIO_DISPATCH(function)                                  \
  (std::array<decltype(&N_SCALAR::function), 2>{&N_NEON::function, \
                                                &N_SCALAR::function}[CurrentInstructionSet()])
#else
#define DOPPIO_DISPATCH(function)                                                      \
  (std::array<decltype(&N_SCALAR::function), 4>{                                       \
      HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_SSE4(function), \
      &N_SCALAR::function}[CurrentInstructionSet()])
#endif
