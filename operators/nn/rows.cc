// Softmax and LayerNorm.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Ints RowAxes(const OpContext& op) {
  return AxisRange(CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank()), op.input(0).rank());
}

Exprs Softmax(const OpContext& op, const Exprs& in) {
  const Ints axes = RowAxes(op);
  if (in[0].spec().size() == 0) return {in[0]};
  const Expr powers = Exp(in[0] - ReduceMax(in[0], axes));
  return {powers * (1 / ReduceSum(powers, axes))};
}

Parts LayerNorm(Composer& op) {
  const Ints axes = RowAxes(op);
  const Shape& shape = op.input(0).shape;
  Parts inputs = {op.input_part(0)};
  for (int i = 1; i < op.num_inputs(); ++i)
    inputs.push_back(Coefficients(op, i, {shape.begin() + axes[0], shape.end()}));
  Shape per_row(shape.begin(), shape.begin() + axes[0]);
  per_row.push_back(1);
  return op.ComputeAll(inputs, [&](const Exprs& in) {
    const Expr mean = ReduceMean(in[0], axes);
    const Expr centered = in[0] - mean;
    const Expr deviation = Sqrt(ReduceMean(centered * centered, axes) + op.arg<float>("epsilon"));
    const Expr unit = centered * (1 / deviation);
    Exprs results = {in.size() == 1 ? unit : unit * in[1] + in[2], Reshape(mean, per_row),
                     Reshape(deviation, per_row)};
    results.erase(results.begin() + op.num_outputs(), results.end());
    return results;
  });
}

void LayerNormBackward(Backward& b) {
  Strings inputs = {b.output_gradient(0), b.output(0), b.output(1), b.output(2), b.input(0)};
  Strings outputs = {b.input_gradient(0)};
  if (b.arg<bool>("elementwise_affine")) {
    inputs.push_back(b.input(1));
    outputs.insert(outputs.end(), {b.input_gradient(1), b.input_gradient(2)});
  }
  Require(!b.has_output_gradient(1) && !b.has_output_gradient(2),
          "its mean and std have no gradient; put a StopGradient after them");
  b.Add("LayerNormGradient", inputs, outputs);
}

}  // namespace

DOPPIO_OPERATORS(rows, registry) {
  const char* const axis = "The dimensions from it on make a row.";
  registry.Add(Schema("Softmax")
                   .Doc("exp(X) over its sum in each row, without overflow. A row that holds NaN "
                        "or infinity, or only minus infinity, gives NaN.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Arg("axis", 1, axis)
                   .Expression(Softmax)
                   .Gradient(GradientFromOutput));

  registry.Add(
      Schema("LayerNorm")
          .Doc("(X - mean) / std * gamma + beta, with the statistics of each row.")
          .Input("X", kFloatTypes)
          .OptionalInput("gamma", kFloatTypes, "As many elements as a row.")
          .OptionalInput("beta", kFloatTypes, "As many elements as a row.")
          .Output("Y")
          .OptionalOutput("mean", "The dimensions before `axis`, and one of size 1.")
          .OptionalOutput("std", "sqrt(variance + epsilon), in the same shape.")
          .Arg("axis", 1, axis)
          .Arg("epsilon", 1e-5F, "Added to the variance.")
          .Within(0)
          .Arg("elementwise_affine", false, "Set it if there are gamma and beta.")
          .Validate([](const Operator& op) {
            Require(
                op.inputs.size() == (op.ArgumentOr<bool>("elementwise_affine") ? 3 : 1),
                "gamma and beta go together, and with arg { name: \"elementwise_affine\" i: 1 }");
          })
          .Composite(LayerNorm)
          .Gradient(LayerNormBackward));
}

}  // namespace doppio
