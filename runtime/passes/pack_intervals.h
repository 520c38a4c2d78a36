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
// It stops looking for better ones once it wastes no more than the share `slack`.
Packing Pack(std::span<const Interval> intervals, double slack = 0);

struct Peak {
  int step = 0;
  size_t bytes = 0;
};

// The step at which the most bytes are needed, which no packing can beat.
Peak MostAlive(std::span<const Interval> intervals);

}  // namespace doppio
