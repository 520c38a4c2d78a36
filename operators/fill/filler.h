#pragma once

#include <string>

#include "doppio/operators/builtin.h"

namespace doppio {

// A schema with the first input, the output and the arguments that say what shape a fill has.
Schema Filler(std::string type, std::string doc);
// The same, with the argument `dtype`.
Schema Filler(std::string type, std::string doc, const std::string& dtype_doc);
Shape FillShape(const OpContext& op);

// An input of one element, as a scalar.
Expr ScalarInput(const Expr& input, const char* name);

}  // namespace doppio
