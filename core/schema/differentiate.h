#pragma once

#include <string>

#include "doppio/core/net.h"
#include "doppio/core/schema.h"

namespace doppio {

// The operator that differentiates another. It takes the other's inputs, then the gradients of the
// outputs `given`, and gives those of the inputs `wanted`.
inline constexpr const char* kGradientOperator = "Gradient";
Arguments GradientArguments(const Operator& forward, Ints given, Ints wanted);

// As Differentiate, but of another operator that gives the same results.
void DifferentiateAs(Backward& backward, const std::string& type);

// What writes the schema's gradient operators; empty if it has none.
GradientFunction GradientRule(const SchemaInfo& schema);

}  // namespace doppio
