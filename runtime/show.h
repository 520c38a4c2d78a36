#pragma once

#include <string>

#include "doppio/core/api.h"
#include "doppio/core/net.h"

namespace doppio {

// What SaveNet writes to a text file.
DOPPIO_API std::string ToPrototxt(const Net& net);
// The net as it is written, for Graphviz. Runner::Dot adds shapes and fused groups.
DOPPIO_API std::string ToDot(const Net& net);

}  // namespace doppio
