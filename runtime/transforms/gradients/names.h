#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "doppio/core/net.h"
#include "doppio/runtime/graph/control_flow.h"

namespace doppio {

// The operator, with all that the nets inside it read among its inputs, and all that they write
// among its outputs.
inline Operator WithInnerBlobs(Operator op) {
  if (op.type != "If" && op.type != "While" && op.type != "Do") return op;
  for (const Operator& inner : Flatten({.operators = {op}}).net.operators) {
    op.inputs.insert(op.inputs.end(), inner.inputs.begin(), inner.inputs.end());
    op.outputs.insert(op.outputs.end(), inner.outputs.begin(), inner.outputs.end());
  }
  return op;
}

// Hands out names that no blob of some nets has.
class FreshNames {
 public:
  void Avoid(const std::string& name) { taken_.insert(name); }
  void Avoid(const Net& net) {
    taken_.insert(net.external_inputs.begin(), net.external_inputs.end());
    for (const Operator& outer : net.operators) {
      const Operator op = WithInnerBlobs(outer);
      taken_.insert(op.inputs.begin(), op.inputs.end());
      taken_.insert(op.outputs.begin(), op.outputs.end());
    }
  }

  // `wish`, else with "_2", "_3"... after it.
  std::string Take(const std::string& wish) {
    std::string name = wish;
    while (!taken_.insert(name).second) name = StrCat(wish, '_', ++tries_[wish] + 1);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> tries_;
};

}  // namespace doppio
