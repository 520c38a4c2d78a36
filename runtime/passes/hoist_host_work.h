#pragma once

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Moves the host's small work, such as a counter and a learning rate, ahead of the GPU's, where it
// does not cut the CUDA Graph in two.
void HoistHostWork(Graph& graph);

}  // namespace doppio
