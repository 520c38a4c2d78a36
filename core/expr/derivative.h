#pragma once

#include <functional>
#include <map>
#include <set>

#include "doppio/core/expr.h"

namespace doppio {

// A vector of `size`, with the sum of the values that have each place. Both are of one shape.
using ScatterSum = std::function<Expr(const Expr& values, const Expr& places, int64_t size)>;

// Reverse-mode differentiation. Given the gradient of each output, returns those of the `wanted`
// inputs, by their numbers and in their shapes; halves get theirs in float32. An input that no
// output depends on is left out.
std::map<int, Expr> InputGradients(const Exprs& outputs, const Exprs& output_gradients,
                                   const std::set<int>& wanted, const ScatterSum& scatter);

}  // namespace doppio
