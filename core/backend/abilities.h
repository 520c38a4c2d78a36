#pragma once

#include <cstddef>

#include "doppio/core/device.h"
#include "doppio/core/loop/layout.h"

namespace doppio {

// What the compiler may ask of a back end.
struct Abilities {
  // The host queues its work, and hears of a fault only when it waits.
  bool is_queued = false;
  // Steps that share no memory run side by side.
  bool overlaps_steps = false;
  // A product of at most so many rows and elements can compute those itself.
  int64_t most_prologue_rows = 0;
  int64_t most_prologue_elements = 0;
  // So many small loops can share a launch.
  size_t most_bundled = 1;
  // Its layers are faster on halves than on float32.
  bool multiplies_halves = false;
  // How many simple instructions it does in the shadow of an element's loads.
  double free_instructions = 0;
  // The most taps among which its pooling can note where the maxima were.
  int most_pooling_marks = 0;
  // Its layers are faster if they are told that the bias is zero.
  bool skips_zero_bias = false;
  size_t alignment = kAlignment;
};

inline const Abilities& AbilitiesOf(Device device) {
  static constexpr Abilities kOfCpu = {};
  static constexpr Abilities kOfCuda = {.is_queued = true,
                                        .overlaps_steps = true,
                                        .most_prologue_rows = 16,
                                        .most_prologue_elements = 8192,
                                        .most_bundled = 8,
                                        .multiplies_halves = true,
                                        .free_instructions = 12,
                                        .most_pooling_marks = 16,
                                        .skips_zero_bias = true,
                                        .alignment = 256};
  return device.is_cpu() ? kOfCpu : kOfCuda;
}

}  // namespace doppio
