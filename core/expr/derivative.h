#pragma once

#include <map>
#include <set>

#include "doppio/core/expr.h"

namespace doppio {

// Reverse-mode differentiation. Given the gradient of each output, returns those of the `wanted`
// inputs, by their numbers and in their shapes; halves get theirs in float32. An input that no
// output depends on is left out.
std::map<int, Expr> InputGradients(const Exprs& outputs, const Exprs& output_gradients,
                                   const std::set<int>& wanted);

}  // namespace doppio
