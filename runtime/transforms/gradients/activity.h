#pragma once

#include <vector>

#include "doppio/core/net.h"
#include "doppio/runtime/graph/versions.h"

namespace doppio {

// Where a change to the parameters reaches.
struct Activity {
  // `parameters` are versions. Only the operators before `end` count.
  Activity(const Net& net, const BlobVersions& history, const std::vector<int>& parameters,
           int end);

  std::vector<bool> is_active;           // By version.
  std::vector<int> readers;              // By version: how many inputs may give it a gradient.
  std::vector<std::vector<bool>> wants;  // By operator and input.
};

}  // namespace doppio
