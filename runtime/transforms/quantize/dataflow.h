#pragma once

#include <vector>

#include "doppio/runtime/graph/versions.h"
#include "doppio/runtime/workspace.h"

namespace doppio::quantize {

struct Version : BlobVersion {
  bool is_fed = false;
  bool is_result = false;  // An output of the net, or state for its next run.
  Tensor constant{};       // Defined if it is the same in every run.
};

// The versions of a net's blobs, with what its weights and feeds tell of them.
struct Dataflow {
  Dataflow(BlobVersions traced, const Workspace& weights, const NamedTensors& feeds);

  const Version& input(int op, int index) const { return versions[reads[op][index]]; }

  const Net& net;
  std::vector<Version> versions;
  std::vector<std::vector<int>> reads;
  std::vector<std::vector<int>> writes;
  FreshNames names;
};

}  // namespace doppio::quantize
