#pragma once

#include <optional>

#include "doppio/runtime/distributed.h"

namespace doppio::distributed {

struct Rewritten {
  Net net{};
  DataParallelReport report{};
};

// The net's data-parallel form, but for the broadcast. Nothing if it does not train.
std::optional<Rewritten> Rewrite(const Net& net, const DataParallelOptions& options);

}  // namespace doppio::distributed
