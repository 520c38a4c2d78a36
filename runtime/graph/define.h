#pragma once

#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/expr.h"
#include "doppio/core/schema.h"
#include "doppio/runtime/graph/checked_net.h"

// Calls of a schema's functions. Each checks what it gets, and returns one result an output.

namespace doppio {

template <class T>
std::vector<T> OneAnOutput(std::vector<T> results, const OpContext& context) {
  if (std::ssize(results) < context.num_outputs()) {
    Fail("it has ", Counted(context.num_outputs(), "output"), ", but gives ", results.size(),
         " for these inputs and arguments");
  }
  results.erase(results.begin() + context.num_outputs(), results.end());
  return results;
}

// For a Random schema, the run's number is the input after the operator's own.
Exprs OutputExpressions(const CheckedNet& net, const CheckedOperator& op, const OpContext& context);
std::vector<TensorView> OutputViews(const CheckedOperator& op, const OpContext& context,
                                    const Strides& strides);
// For any schema that is not Dynamic or Composite.
std::vector<TensorSpec> OutputSpecs(const CheckedNet& net, const CheckedOperator& op,
                                    const OpContext& context);

}  // namespace doppio
