#pragma once

// Schemas of operators that work element by element.

#include <string>

#include "doppio/operators/builtin.h"

namespace doppio {

// Y = function(X), element by element.
Schema Unary(std::string type, DTypeSet dtypes, std::string doc, Expr (*function)(const Expr&));
// The same, for a function that reads arguments. The caller declares them.
Schema Unary(std::string type, DTypeSet dtypes, std::string doc,
             Expr (*function)(const OpContext&, const Expr&));
// C = function(A, B), with every form of broadcasting.
Schema Binary(std::string type, DTypeSet dtypes, std::string doc,
              Expr (*function)(const Expr&, const Expr&));
// For Schema::Gradient: the operator of the same name + "Gradient", of the output and its gradient.
void GradientFromOutput(Backward& backward);
inline Expr Clamp(const Expr& x, const Expr& low, const Expr& high) {
  return Max(Min(x, high), low);
}

}  // namespace doppio
