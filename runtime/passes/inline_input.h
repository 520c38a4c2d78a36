#pragma once

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// The loop's input that is these elements under this map; past its inputs if there is none.
size_t FindInput(const Graph& graph, const Node& loop, ValueId value, const AxisMap& map);
// The same, but it adds one that is missing.
size_t AddInput(const Graph& graph, Node& loop, ValueId value, AxisMap map);

// Has a loop compute one of its inputs in place of loading it. `slice` has one result and no
// affine functions, and its inputs' maps are into the reader's domain.
void InlineInput(const Graph& graph, Node& reader, size_t input, const Node& slice);

}  // namespace doppio
