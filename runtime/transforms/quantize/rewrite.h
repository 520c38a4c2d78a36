#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "doppio/runtime/quantize.h"
#include "doppio/runtime/transforms/quantize/groups.h"
#include "doppio/runtime/transforms/quantize/observer.h"

namespace doppio::quantize {

using Observers = std::map<int, Observer>;  // By version.

struct Rewritten {
  QuantizedModel model{};  // Without the layers' errors.
  // For each of its layers, the float net's version and the blob that stands for it.
  std::vector<std::pair<int, std::string>> layer_outputs{};
};

Rewritten Rewrite(Dataflow& flow, const std::vector<Group>& groups, const Observers& observers,
                  const Workspace& weights);

}  // namespace doppio::quantize
