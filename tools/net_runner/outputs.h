#pragma once

#include <string>
#include <vector>

#include "doppio/runtime/workspace.h"
#include "doppio/tools/net_runner/flags.h"

namespace doppio::tools {

// Refuses now, before a long run, every file that could not be written after it. `outputs` is
// empty for --output=*.
void PrepareDestinations(const Request& request, const std::vector<std::string>& outputs);

// Saves or prints the outputs, as the request says.
void DeliverOutputs(const Request& request, const std::vector<std::string>& outputs,
                    const Workspace& workspace);

}  // namespace doppio::tools
