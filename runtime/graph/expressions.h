#pragma once

#include <functional>
#include <vector>

#include "doppio/core/expr/lower.h"
#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Adds loops to `nodes`, each with the device, operators and flags of `like`, and returns the
// results. `operand` is only asked for the inputs that they read. With `follow_layout`, results lie
// in memory as the computed inputs do, so that a convolution's layout passes through.
std::vector<ValueId> AddLoops(Graph& graph, std::vector<Node>& nodes, const Node& like,
                              Lowered lowered, int num_inputs,
                              const std::function<ValueId(int)>& operand, bool follow_layout);

// The inputs of an expression over these values.
Exprs InputExprs(const Graph& graph, const std::vector<ValueId>& values);

// Dense strides for `shape`, with the dimensions in the order that `model` has them in.
Strides DenseStridesLike(const Shape& shape, const Strides& model);

}  // namespace doppio
