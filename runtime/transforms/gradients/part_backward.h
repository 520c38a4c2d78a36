#pragma once

#include <map>
#include <set>

#include "doppio/core/net.h"
#include "doppio/core/schema.h"

namespace doppio {

// Adds to `op` the gradient operators that the schema of `forward` writes. The gradients, given and
// returned, are by the number of the output and of the input.
std::map<int, Part> ComposeGradients(Composer& op, const Operator& forward, const Parts& inputs,
                                     const Parts& outputs, const std::map<int, Part>& gradients,
                                     const std::set<int>& wanted);

}  // namespace doppio
