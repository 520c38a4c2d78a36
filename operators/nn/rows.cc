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

constexpr DTypeSet kKernelTypes = kHalfTypes | DTypeSet{DType::kFloat32};

int RowAxis(const OpContext& op) {
  return CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank());
}

Part Rows(Composer& op) {
  const Shape& shape = op.input(0).shape;
  return op.Reshape(op.input_part(0),
                    {SizeBefore(shape, RowAxis(op)), SizeFrom(shape, RowAxis(op))});
}

// Only the GPU's kernels read halves.
Part ForKernel(Composer& op, const Part& part) {
  return op.device().is_cpu() ? CastPart(op, part, DType::kFloat32) : part;
}

Part AsInputDType(Composer& op, const Part& part, const Shape& shape) {
  return op.Reshape(CastPart(op, part, op.input(0).dtype), shape);
}

Expr SoftmaxExpression(const Exprs& in) {
  const Expr powers = Exp(in[0] - ReduceMax(in[0], {1}));
  return powers / ReduceSum(powers, {1});
}

Parts Softmax(Composer& op) {
  const Part rows = Rows(op);
  if (rows.spec.size() == 0) return {op.input_part(0)};
  const Part y = kKernelTypes.contains(rows.dtype()) ? op.Add("_SoftmaxRows", {ForKernel(op, rows)})
                                                     : op.Compute({rows}, SoftmaxExpression);
  return {AsInputDType(op, y, op.input(0).shape)};
}

Exprs LayerNormExpression(const Exprs& in, float epsilon) {
  const int64_t count = std::max<int64_t>(in[0].shape()[1], 1);
  const Expr x = Widen(in[0]);
  const Expr mean = ReduceSum(x, {1}) / count;
  const Expr centered = x - mean;
  const Expr deviation = Sqrt(ReduceSum(centered * centered, {1}) / count + epsilon);
  const Expr unit = centered / deviation;
  return {in.size() == 1 ? unit : unit * Widen(in[1]) + Widen(in[2]), mean, deviation};
}

Parts LayerNorm(Composer& op) {
  Parts inputs = {Rows(op)};
  const int64_t columns = inputs[0].shape()[1];
  if (op.arg<bool>("elementwise_affine")) {
    for (const int i : {1, 2}) inputs.push_back(Coefficients(op, i, {columns}));
  }
  const float epsilon = op.arg<float>("epsilon");
  Parts results;
  if (kKernelTypes.contains(inputs[0].dtype()) && columns > 0) {
    for (Part& input : inputs) input = ForKernel(op, input);
    results = op.Add("_LayerNormRows", inputs, {{"epsilon", epsilon}}, 3);
  } else {
    results =
        op.ComputeAll(inputs, [&](const Exprs& in) { return LayerNormExpression(in, epsilon); });
  }
  const Shape& shape = op.input(0).shape;
  Shape per_row(shape.begin(), shape.begin() + RowAxis(op));
  per_row.push_back(1);
  for (int i = 0; i < op.num_outputs(); ++i) {
    results[i] = AsInputDType(op, results[i], i == 0 ? shape : per_row);
  }
  return results;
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

std::vector<TensorSpec> RowsAndStatistics(const OpContext& op) {
  const TensorSpec statistic = {DType::kFloat32, {op.input(0).shape.at(0)}};
  return {op.input(0), statistic, statistic};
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
                   .Composite(Softmax)
                   .Gradient(GradientFromOutput));
  registry.Add(Schema("_SoftmaxRows")
                   .Doc("Softmax of a matrix with at least one column.")
                   .Input("X", kKernelTypes)
                   .Output("Y")
                   .Shapes(RowsAndStatistics));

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
  registry.Add(Schema("_LayerNormRows")
                   .Doc("LayerNorm of a matrix with at least one column.")
                   .InputList("X", kKernelTypes, "The matrix, and perhaps gamma and beta.")
                   .Output("Y")
                   .Output("mean")
                   .Output("std")
                   .RequiredArg("epsilon", {ArgumentKind::kFloat}, "Added to the variance.")
                   .Shapes(RowsAndStatistics));
}

}  // namespace doppio
