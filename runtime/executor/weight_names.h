#pragma once

#include <map>
#include <set>
#include <string>

#include "doppio/core/net.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

// Finds arrays that were meant for a weight under another name, which an init net would hide.
class DOPPIO_API WeightNames {
 public:
  // A net that reads the weights, or one that only has a use for some arrays.
  void AddReader(const Net& net);
  void AddOther(const Net& net);
  void AddOther(const std::string& blob) { used_.insert(blob); }
  // What has been given, before any init net runs.
  void AddGiven(const Workspace& given);

  const std::set<std::string>& used() const { return used_; }
  // What the first reader of a blob declares or takes.
  DTypeSet DTypesOf(const std::string& blob) const;

  // Fails if one of `arrays` has no use, while a net reads a weight that only an init net made.
  // Unless all are meant as weights, the two must also be alike in name or shape.
  void Check(const NamedTensors& arrays, const std::string& source, bool are_weights,
             const Workspace& initialized) const;

 private:
  std::set<std::string> used_;
  std::set<std::string> read_;
  std::set<std::string> given_;
  std::map<std::string, DTypeSet> dtypes_;
};

DOPPIO_API NamedTensors TensorsIn(const Workspace& workspace);

}  // namespace doppio
