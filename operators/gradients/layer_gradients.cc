// Caffe2's gradient operators for dense layers, softmax and normalizations.

#include <algorithm>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/gradients/gradient_schema.h"

namespace doppio {
namespace {

Part AsMatrix(Composer& op, int input, int axis) {
  const Shape& shape = op.input(input).shape;
  return op.Reshape(op.input_part(input), {SizeBefore(shape, axis), SizeFrom(shape, axis)});
}

int AxisArg(const OpContext& op, const char* name, int input) {
  return CanonicalAxis(op.arg<int64_t>(name), op.input(input).rank());
}

Parts DenseGradient(Composer& op, bool transposed) {
  const Part x = AsMatrix(op, 0, AxisArg(op, "axis", 0));
  const Part w = AsMatrix(op, 1, AxisArg(op, "axis_w", 1));
  const int64_t outputs = w.shape()[transposed ? 1 : 0];
  const Part dy = InShape(op, 2, {x.shape()[0], outputs});
  const Part dw = op.Add("MatMul", transposed ? Parts{x, dy} : Parts{dy, x}, {{"trans_a", 1}});
  Parts gradients = {op.Reshape(dw, op.input(1).shape), op.Add("ReduceFrontSum", {dy})};
  if (op.num_outputs() == 3) {
    gradients.push_back(
        op.Reshape(op.Add("MatMul", {dy, w}, {{"trans_b", transposed}}), op.input(0).shape));
  }
  return gradients;
}

Parts SoftmaxGradient(Composer& op) {
  const Part y = AsMatrix(op, 0, AxisArg(op, "axis", 0));
  const Part dx = op.Compute({y, InShape(op, 1, y.shape())}, [&](const Exprs& in) {
    // A row that a mask hides whole is NaN. If nothing depends on it, it passes nothing back.
    const Expr weights = Where((in[0] != Expr(in[0])) & (in[1] == 0), 0, in[0]);
    return Cast(Widen(weights * (in[1] - ReduceSum(weights * in[1], {1}))), y.dtype());
  });
  return {op.Reshape(dx, op.input(0).shape)};
}

// Of rows of X, dY, the mean and the deviation, and perhaps gamma.
Exprs LayerNormGradients(const Exprs& in) {
  const int64_t count = std::max<int64_t>(in[0].shape()[1], 1);
  const Expr inverse = 1 / in[3];
  const Expr unit = (in[0] - in[2]) * inverse;
  const Expr d_unit = in.size() == 5 ? in[1] * in[4] : in[1];
  const Expr dx =
      (d_unit - ReduceSum(d_unit, {1}) / count - unit * (ReduceSum(d_unit * unit, {1}) / count)) *
      inverse;
  if (in.size() < 5) return {dx};
  return {dx, ReduceSum(in[1] * unit, {0}), ReduceSum(in[1], {0})};
}

Parts LayerNormGradient(Composer& op) {
  const Part x = AsMatrix(op, 4, AxisArg(op, "axis", 4));
  const Shape per_row = {x.shape()[0], 1};
  Parts inputs = {x, InShape(op, 0, x.shape()), InShape(op, 2, per_row), InShape(op, 3, per_row)};
  Require(op.arg<bool>("elementwise_affine") == (op.num_inputs() == 6),
          "gamma goes with `elementwise_affine`");
  if (op.num_inputs() == 6) inputs.push_back(InShape(op, 5, {x.shape()[1]}));
  Parts gradients = op.ComputeAll(inputs, LayerNormGradients);
  for (int i = 0; i < std::ssize(gradients); ++i) {
    gradients[i] = op.Reshape(gradients[i], op.input(i == 0 ? 4 : 5).shape);
  }
  return gradients;
}

}  // namespace

DOPPIO_OPERATORS(layer_gradients, registry) {
  for (const bool transposed : {false, true}) {
    registry.Add(
        GradientSchema({registry, transposed ? "FCTransposed" : "FC"}, {"X", "W", "dY"},
                       {"dW", "dB", "dX?"})
            .Composite([transposed](Composer& op) { return DenseGradient(op, transposed); }));
  }
  registry.Add(
      GradientSchema({registry, "Softmax"}, {"Y", "dY"}, {"dX"}).Composite(SoftmaxGradient));
  registry.Add(GradientSchema({registry, "LayerNorm"}, {"dY", "Y", "mean", "std", "X", "gamma?"},
                              {"dX", "dgamma?", "dbeta?"})
                   .Composite(LayerNormGradient));
  const Strings affine = {"dX", "dgamma", "dbeta"};
  registry.Add(DerivedGradient({registry, "GroupNorm"},
                               {"dY", "X", "gamma", "beta", "mean", "inv_std"}, affine));
  registry.Add(DerivedGradient({registry, "InstanceNorm"},
                               {"X", "gamma", "beta", "dY", "mean?", "inv_std?"}, affine));
  const Original linear(registry, "ElementwiseLinear");
  registry.Add(GradientSchema(linear, {"dY", "X", "w"}, {"dX", "dw", "db"})
                   .Composite([linear](Composer& op) {
                     // The gradients do not depend on b, so w stands in for it.
                     return DifferentiateParts(
                         op, linear, {op.input_part(1), op.input_part(2), op.input_part(2)},
                         op.input_part(0));
                   }));
  registry.Add(DerivedGradient({registry, "LRN"}, {"X", "Y", "dY"}));
  registry.Add(DerivedGradient({registry, "Normalize"}, {"X", "dY"}));
  registry.Add(DerivedGradient({registry, "DotProduct"}, {"A", "B", "dC"}, {"dA", "dB"}));
}

}  // namespace doppio
