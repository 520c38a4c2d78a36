#pragma once

#include "doppio/core/net.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/workspace.h"
#include "doppio/tools/net_runner/flags.h"

namespace doppio::tools {

// The feeds win over the init net, and that over the weights that came with the net. `names` knows
// the other nets.
Workspace MakeWorkspace(const Request& request, WeightNames names, Net weights = {});

}  // namespace doppio::tools
