#pragma once

#include <vector>

#include "doppio/core/expr.h"
#include "doppio/core/schema.h"
#include "doppio/runtime/graph/checked_net.h"

// Calls of a schema's functions. Each checks what it gets, and returns one result an output.

namespace doppio {

// For a Random schema, the run's number is the input after the operator's own.
Exprs OutputExpressions(const CheckedNet& net, const CheckedOperator& op, const OpContext& context);
std::vector<TensorView> OutputViews(const CheckedOperator& op, const OpContext& context,
                                    const Strides& strides);
// For any schema that is not Dynamic.
std::vector<TensorSpec> OutputSpecs(const CheckedNet& net, const CheckedOperator& op,
                                    const OpContext& context);

}  // namespace doppio
