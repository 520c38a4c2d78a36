#pragma once

#include "doppio/tools/net_runner/flags.h"

namespace doppio::tools {

// Checks, explains or runs the request's plan.
void ServePlan(const Request& request);

}  // namespace doppio::tools
