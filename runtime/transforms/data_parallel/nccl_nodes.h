#pragma once

#include "doppio/operators/distributed/exchange.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Such a node is stateful, so that no pass removes or merges it; but it may be replayed.
inline bool IsOnNccl(const Node& node) {
  return node.kernel != nullptr && node.kernel->schema->type == kNcclExchange;
}

}  // namespace doppio
