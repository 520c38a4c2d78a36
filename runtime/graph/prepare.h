#pragma once

#include "doppio/core/backend/resources.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Of a loop node.
LoopNest NestOf(const Graph& graph, const Node& node);

// The kernel that does the work of a loop or kernel node. Loops may be prepared side by side.
Kernel PrepareNode(const CheckedNet& net, const Graph& graph, const Node& node,
                   Reservations& reservations);

// Runs a node on the CPU, now, and sets its outputs' known elements. Its inputs' are known.
// Does nothing if the node faults or has no CPU kernel.
void EvaluateNode(const CheckedNet& net, Graph& graph, const Node& node);

// A constant root's elements on its device, laid out as they are on the host.
Tensor ConstantOnDevice(const Value& root);
// Memory that is laid out as the root is.
Tensor AllocateRoot(const Value& root, Device device);
// Fills `whole` with the parts, one after the other along `axis`.
void CopyInTurn(const std::vector<Tensor>& parts, int axis, const Tensor& whole);

}  // namespace doppio
