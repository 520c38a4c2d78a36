#pragma once

// Nodes that read the result of a DequantizeLinear, and can work on its integers instead. Each
// function returns whether it has translated the node.

#include "doppio/runtime/transforms/onnx/node.h"

namespace doppio::onnx {

bool TryQuantizedConv(Node& node, const Arguments& arguments);

// Input 0 times input 1, which is [O, K] or else [K, O], plus input 2 if there is one.
bool TryQuantizedProduct(Node& node, bool outputs_first);

bool TryQuantizedGather(Node& node, int64_t axis);
bool TryQuantizedMaxPool(Node& node, const Arguments& arguments);

// For a QuantizeLinear, whose work may be undone by the node before it, or join that.
bool TryToJoinQuantization(Node& node);

// Whether the value is a weight of integers, or the DequantizeLinear of one.
bool IsQuantizedMatrix(const Value& value);

}  // namespace doppio::onnx
