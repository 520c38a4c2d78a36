#pragma once

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Fails unless the graph keeps the rules on which all passes rely.
void Verify(const Graph& graph);

}  // namespace doppio
