#pragma once

#include "doppio/core/resources.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

// The kernel that does the work of a loop or kernel node. Loops may be prepared side by side.
Kernel PrepareNode(const CheckedNet& net, const Graph& graph, const Node& node,
                   Reservations& reservations);

// Runs a node on the CPU, now, and sets its outputs' known elements. Its inputs' are known.
// Does nothing if the node faults or has no CPU kernel.
void EvaluateNode(const CheckedNet& net, Graph& graph, const Node& node);

}  // namespace doppio
