// Layers that multiply element by element.

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/common/random_bits.h"

namespace doppio {
namespace {

Parts Dropout(Composer& op) {
  const float ratio = op.arg<float>("ratio");
  Require(0 <= ratio && ratio <= 1, "`ratio` is ", ratio, ", and must be from 0 to 1");
  const Part x = op.input_part(0);
  if (!op.arg<bool>("is_test")) return op.Add("_RandomDropout", {x}, {{"ratio", ratio}}, 2);
  const Part kept = op.Compute({}, [](const Exprs&) { return Cast(1, DType::kBool); });
  return {x, op.Expand(kept, x.shape())};
}

Exprs RandomDropout(const OpContext& op, const Exprs& in) {
  const double ratio = op.arg<float>("ratio");
  const Expr kept = RandomSource(in[1], in[0].shape()).Unit(DType::kFloat32) >= ratio;
  const Expr scaled = Widen(in[0]) * (ratio < 1 ? 1 / (1 - ratio) : 0);
  return {Cast(Where(kept, scaled, 0), in[0].dtype()), kept};
}

void DropoutBackward(Backward& b) {
  if (b.arg<bool>("is_test")) return b.SetGradient(0, b.output_gradient(0));
  b.Add("DropoutGrad", {b.output_gradient(0), b.output(1)}, {b.input_gradient(0)});
}

Parts ElementwiseLinear(Composer& op) {
  const Part x = op.input_part(0);
  const Shape row(x.shape().begin() + CanonicalAxis(op.arg<int64_t>("axis"), x.rank()),
                  x.shape().end());
  return {op.Compute({x, Coefficients(op, 1, row), Coefficients(op, 2, row)},
                     [](const Exprs& in) { return in[0] * in[1] + in[2]; })};
}

Exprs DotProduct(const OpContext&, const Exprs& in) {
  const Shape& shape = in[0].shape();
  RequireOneShape(in);
  Ints axes;
  for (int axis = 1; axis < in[0].rank(); ++axis) axes.push_back(axis);
  return {Reshape(ReduceSum(in[0] * in[1], axes), {shape.empty() ? 1 : shape[0]})};
}

}  // namespace

DOPPIO_OPERATORS(elementwise_layers, registry) {
  const char* const ratio = "The chance that an element is dropped, from 0 to 1.";
  registry.Add(Schema("Dropout")
                   .Doc("Sets random elements to 0, and divides the others by 1 - ratio.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .OptionalOutput("mask", "True where the element is kept.")
                   .Arg("ratio", 0.5F, ratio)
                   .Arg("is_test", false, "Y is X, at no cost.")
                   .Composite(Dropout)
                   .Gradient(DropoutBackward));
  registry.Add(Schema("_RandomDropout")
                   .Doc("Dropout in training.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Output("mask")
                   .Arg("ratio", 0.5F, ratio)
                   .Random()
                   .Expression(RandomDropout));
  registry.Add(Schema("ElementwiseLinear")
                   .Doc("X * w + b in each row.")
                   .Input("X", kNumberTypes)
                   .Input("w", kNumberTypes, "As many elements as a row.")
                   .Input("b", kNumberTypes, "As many elements as a row.")
                   .Output("Y")
                   .Arg("axis", 1, "The dimensions from it on make a row.")
                   .Composite(ElementwiseLinear)
                   .Gradient(Differentiate));
  registry.Add(Schema("DotProduct")
                   .Doc("The sum of A * B over all dimensions but the first.")
                   .Input("A", kNumberTypes)
                   .Input("B", kNumberTypes, "Of the same shape.")
                   .Output("C")
                   .Expression(DotProduct));
}

}  // namespace doppio
