#pragma once

#include <string>
#include <vector>

#include "doppio/runtime/executor/executable.h"

namespace doppio {

// The executables are in the order of their operators.
std::string Explain(const CheckedNet& net, const std::vector<const Executable*>& executables);
// `executable` is the net's first, or null if the net starts with a dynamic operator.
std::string Dot(const CheckedNet& net, const Executable* executable);

}  // namespace doppio
