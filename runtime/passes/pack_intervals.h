#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace doppio {

// Memory that is needed from one step to another, both included.
struct Interval {
  int first = 0;
  int last = 0;
  size_t bytes = 0;
};

struct Packing {
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// Offsets at which no two intervals that share a step overlap. Each is a sum of their sizes.
Packing Pack(std::span<const Interval> intervals);

// The most bytes that are needed at any one step, which no packing can beat.
size_t MostAlive(std::span<const Interval> intervals);

}  // namespace doppio
