#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Where the roots that a graph computes lie: at an offset in their device's arena, or in the
// memory of one of the graph's outputs.
struct MemoryLayout {
  struct Place {
    int output = -1;
    size_t offset = 0;
  };
  struct Arena {
    size_t bytes = 0;
    size_t most_alive = 0;
  };

  std::vector<Place> places;            // By value.
  std::vector<size_t> scratch_offsets;  // By node.
  // By output: whether it may be written over what its blob held before the run.
  std::vector<bool> overwrites_blob;
  // The first node that writes over state, or their number. No node from it on may fail.
  int first_update = 0;
  std::map<Device, Arena> arenas;
};

// `scratch_bytes` is by node. A run that may be stopped can be so only before its first update.
MemoryLayout LayOutMemory(const Graph& graph, std::span<const size_t> scratch_bytes,
                          bool may_be_stopped);

// For each of the nodes [begin, end), which are on one device, the earlier ones of them that it
// must follow because they touch the same memory. They are counted from `begin`.
std::vector<std::vector<int>> Dependencies(const Graph& graph, const MemoryLayout& memory,
                                           std::span<const size_t> scratch_bytes, int begin,
                                           int end);

}  // namespace doppio
