#pragma once

#include <set>
#include <string>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/runtime/workspace.h"

namespace doppio::quantize {

// What a blob holds from one write to the next.
struct Version {
  std::string blob{};
  int writer = -1;  // -1 for what it held before the run.
  std::vector<int> readers{};
  bool is_fed = false;
  bool is_result = false;  // An output of the net, or state for its next run.
  Tensor constant{};       // Defined if it is the same in every run.
};

// Who reads what in a net whose blobs may be written many times.
struct Dataflow {
  explicit Dataflow(const Net& traced);
  // It also finds which versions are fed, constant or state.
  Dataflow(const Net& float_net, const Workspace& weights, const NamedTensors& feeds);

  const Version& input(int op, int index) const { return versions[reads[op][index]]; }
  // `stem`, or one like it that no blob has.
  std::string NewName(const std::string& stem);

  const Net& net;
  std::vector<Version> versions;
  // For each operator: its inputs or outputs, then the blobs of the nets inside it.
  std::vector<std::vector<int>> reads;
  std::vector<std::vector<int>> writes;

 private:
  void FindConstants(const Workspace& weights);

  std::set<std::string> names_;
};

}  // namespace doppio::quantize
