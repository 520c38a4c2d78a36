// Expressions that reduce, and that read at computed places. They need no kernel either.

#include "operators.h"

using namespace doppio;

static Exprs ScaleRows(const OpContext& op, const Exprs& in) {
  const Expr& x = in[0];
  const Expr& weight = in[1];
  const float epsilon = op.arg<float>("epsilon");
  const Expr rms_norm = x * Rsqrt(ReduceMean(x * x, {-1}) + epsilon) * weight;
  return {rms_norm};
}

static Exprs Rise(const OpContext&, const Exprs& in) {
  const Expr& x = in[0];
  Require(x.rank() == 1, "X must be a vector");
  const Expr right = TakeAlong(x, {0}, {Min(Position(x.shape()) + 1, x.shape()[0] - 1)});
  return {right - x};
}

void RegisterRowOperators(Registry& registry) {
  registry.Add(Schema("ScaleRows")
                   .Doc("Each row of X, scaled to a mean square of one, times the weight.")
                   .Input("X", kFloatTypes)
                   .Input("weight", kFloatTypes)
                   .Output("Y")
                   .Arg("epsilon", 1e-5F, "Added to the mean square.")
                   .Expression(ScaleRows));
  registry.Add(Schema("Rise")
                   .Doc("How much the next element of a vector is above each; 0 for the last.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Expression(Rise));
}
