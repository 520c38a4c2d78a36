#pragma once

#include <string>
#include <vector>

#include "doppio/tools/net_runner/timing.h"

namespace doppio::tools {

// The JSON of --report.
std::string Report(const Request& request, Device device, const Timing& timing);
// The JSON of --trace, in Chrome's trace event format.
std::string Trace(const std::vector<StepTime>& steps);

}  // namespace doppio::tools
