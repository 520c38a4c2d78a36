#pragma once

#include <string>

#include "doppio/runtime/executor/plan.h"

namespace doppio {

// `plan` is the net's first, or null if the net starts with a dynamic operator.
std::string Explain(const CheckedNet& net, const Plan* plan);
std::string Dot(const CheckedNet& net, const Plan* plan);

}  // namespace doppio
