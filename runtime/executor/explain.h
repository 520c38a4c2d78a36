#pragma once

#include <string>
#include <vector>

#include "doppio/runtime/executor/plan.h"

namespace doppio {

// The plans are in the order of their operators.
std::string Explain(const CheckedNet& net, const std::vector<const Plan*>& plans);
// `plan` is the net's first, or null if the net starts with a dynamic operator.
std::string Dot(const CheckedNet& net, const Plan* plan);

}  // namespace doppio
