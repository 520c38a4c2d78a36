#pragma once

#include "doppio/operators/fill/filler.h"

namespace doppio {

// What makes up for averages that began at zero, as a float64 scalar.
inline Expr AdamCorrection(const OpContext& op, const Expr& iteration) {
  const Expr t = Cast(ScalarInput(iteration, "iteration"), DType::kFloat64) + 1;
  return Sqrt(1 - Pow(op.arg<float>("beta2"), t)) / (1 - Pow(op.arg<float>("beta1"), t));
}

}  // namespace doppio
