#pragma once

#include <vector>

#include "doppio/runtime/io/onnx_file.h"

namespace doppio::onnx {

// The graph's nodes, each after those that it reads from, and otherwise as the file has them. ONNX
// asks for such an order, but tools that insert nodes often put them last. In a cycle, some node
// comes before one that it reads from.
std::vector<const NodeDef*> InOrder(const GraphDef& graph);

}  // namespace doppio::onnx
