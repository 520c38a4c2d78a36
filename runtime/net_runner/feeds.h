#pragma once

#include "doppio/runtime/net_runner/flags.h"
#include "doppio/runtime/workspace.h"

namespace doppio::net_runner {

// A workspace with the request's npz files and inputs; a later one wins.
Workspace LoadFeeds(const Request& request);

}  // namespace doppio::net_runner
