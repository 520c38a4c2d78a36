#pragma once

// The many operators that multiply by a constant matrix, seen as one.

#include <optional>

#include "doppio/runtime/quantize.h"
#include "doppio/runtime/transforms/quantize/dataflow.h"

namespace doppio::quantize {

// Input 0 times the transpose of `weights`, plus input 2 if there is one.
struct Product {
  Tensor weights;  // A view, [O, K].
  int64_t axis;    // As FC's: 1 or -1.
};

std::optional<Product> AsProduct(const Dataflow& flow, int op);

// Makes an FC of each product that is not excluded, and feeds its weights. The operators keep their
// numbers.
Net WithProductsAsFC(Dataflow& flow, const std::vector<bool>& excluded, Workspace& weights);

// For the schemes that need no data.
QuantizedModel QuantizeWeights(const Net& net, const Workspace& weights,
                               const QuantizeOptions& options);

}  // namespace doppio::quantize
