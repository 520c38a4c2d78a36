// Caffe2's gradient operators for pointwise operators. Many read Y in place of X, which the forward
// operator may have overwritten.

#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/gradients/gradient_schema.h"

namespace doppio {
namespace {

using FromOutput = Expr (*)(const OpContext& op, const Expr& y, const Expr& dy);

Expr LeakyReluGradient(const OpContext& op, const Expr& y, const Expr& dy) {
  const float alpha = op.arg<float>("alpha");
  return alpha == 0 ? Where(y > 0, dy, 0) : Where(y >= 0, dy, alpha * dy);
}

Expr EluGradient(const Expr& y, const Expr& dy, float alpha, float scale) {
  return dy * Where(y > 0, scale, y + scale * alpha);
}

Expr ClipGradient(const OpContext& op, const Expr& y, const Expr& dy) {
  const auto bound = [&](const char* name) {
    const ArgumentValue& value = op.argument(name);
    return value.kind() == ArgumentKind::kInt ? Cast(value.as<int64_t>(), y.dtype())
                                              : Cast(value.as<float>(), y.dtype());
  };
  const Expr below = op.has_arg("max") ? Where(y < bound("max"), dy, 0) : dy;
  return op.has_arg("min") ? Where(y > bound("min"), below, 0) : below;
}

void RegisterFromOutputs(Registry& registry) {
  const auto add = [&](const char* type, FromOutput gradient, int y = 0) {
    registry.Add(
        GradientSchema({registry, type}, y == 0 ? Strings{"Y", "dY"} : Strings{"dY", "Y"}, {"dX"})
            .Expression([=](const OpContext& op, const Exprs& in) {
              RequireOneShape(in);
              return Exprs{gradient(op, in[y], in[1 - y])};
            }));
  };
  using Op = const OpContext&;
  using In = const Expr&;
  add("Relu", [](Op, In y, In dy) { return Where(y > 0, dy, 0); });
  add("LeakyRelu", LeakyReluGradient);
  add("Clip", ClipGradient);
  add("Sigmoid", [](Op, In y, In dy) { return dy * y * (1 - y); });
  add("Tanh", [](Op, In y, In dy) { return dy * (1 - y * y); });
  add("Softplus", [](Op, In y, In dy) { return -dy * Expm1(-y); });
  add("Elu", [](Op op, In y, In dy) { return EluGradient(y, dy, op.arg<float>("alpha"), 1); });
  add("Selu", [](Op op, In y, In dy) {
    return EluGradient(y, dy, op.arg<float>("alpha"), op.arg<float>("scale"));
  });
  add("ReluN", [](Op op, In y, In dy) { return Where((y > 0) & (y < op.arg<float>("n")), dy, 0); });
  add("ThresholdedRelu", [](Op, In y, In dy) { return Where(y != 0, dy, 0); });
  add("HardSigmoid",
      [](Op op, In y, In dy) { return Where((y > 0) & (y < 1), dy * op.arg<float>("alpha"), 0); });
  add("Reciprocal", [](Op, In y, In dy) { return -dy * y * y; });
  add("Rsqrt", [](Op, In y, In dy) { return dy * y * y * y * -0.5; }, /*y=*/1);
  add("Cbrt", [](Op, In y, In dy) { return dy / (3 * y * y); }, /*y=*/1);
}

// Each input that equals the result gets the whole gradient.
Schema ExtremeGradient(const Original& forward) {
  return GradientSchema(forward, {"Y", "dY"}, {})
      .InputList("X", kFloatTypes)
      .OutputList("dX")
      .Composite([](Composer& op) {
        Parts gradients;
        for (int i = 2; i < op.num_inputs(); ++i) {
          const Part x = op.input_part(i);
          const Part spread =
              op.Compute({op.input_part(0), op.input_part(1), x},
                         [](const Exprs& in) { return Where(in[2] == in[0], in[1], 0); });
          gradients.push_back(op.Add("SumReduceLike", {spread, x}));
        }
        return gradients;
      });
}

// Those of the tensors, and then those of their weights.
Parts WeightedSumGradient(Composer& op) {
  const Part dy = op.input_part(0);
  Parts gradients;
  for (int i = 2; i < op.num_inputs(); i += 2)
    gradients.push_back(op.Add("WeightedSum", {dy, op.input_part(i)}));
  for (int i = 2; i < op.num_inputs(); i += 2) {
    const Part sum = op.Add("SumElements", {op.Add("Mul", {dy, op.input_part(i - 1)})});
    gradients.push_back(op.Reshape(sum, op.input(i).shape));
  }
  return gradients;
}

// It reads the quotient, which may have replaced A. The older form takes B, C and dC.
Parts DivGradient(Composer& op, const Original& difference) {
  const bool is_older = op.num_inputs() == 3;
  const auto input = [&](int index, int older) {
    const Part part = op.input_part(is_older ? older : index);
    return CastPart(op, part, Widened(part.dtype()));
  };
  const Parts operands = {input(1, 1), input(2, 0)};
  const Part share = op.Add("Div", {input(0, 2), operands[1]}, difference.Forwarded(op));
  const Part da = DifferentiateParts(op, difference, operands, share)[0];
  const Part db =
      DifferentiateParts(op, difference, operands, op.Add("Mul", {share, input(3, 1)}))[1];
  return {CastPart(op, da, op.input(0).dtype), CastPart(op, db, op.input(0).dtype)};
}

Exprs DropoutGradient(const OpContext& op, const Exprs& in) {
  if (op.arg<bool>("is_test")) return {in[0]};
  Require(in.size() == 2, "without `is_test` it needs the mask");
  RequireOneShape(in);
  const double ratio = op.arg<float>("ratio");
  return {Where(in[1], in[0] * (ratio < 1 ? 1 / (1 - ratio) : 0), 0)};
}

}  // namespace

DOPPIO_OPERATORS(pointwise_gradients, registry) {
  RegisterFromOutputs(registry);
  for (const char* type :
       {"Abs", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Softsign", "Erf", "Log1p", "Logit"}) {
    registry.Add(DerivedGradient({registry, type}, {"X", "dY"}));
  }
  for (const char* type : {"Gelu", "Cube", "Sinh", "Cosh"}) {
    registry.Add(DerivedGradient({registry, type}, {"dY", "X"}));
  }
  registry.Add(DerivedGradient({registry, "Swish"}, {"X", "Y", "dY"}));
  registry.Add(DerivedGradient({registry, "PRelu"}, {"Y", "dY", "X", "slope"}, {"dX", "dslope"}));
  for (const char* type : {"Add", "Sub", "Mul"}) {
    registry.Add(DerivedGradient({registry, type}, {"dC", "A", "B", "C?"}, {"dA", "dB"}));
  }
  registry.Add(GradientSchema({registry, "Div"}, {"dC", "A", "B", "C?"}, {"dA", "dB"})
                   .Doc("The gradient of Div, from B and C. Three inputs are B, C and dC.")
                   .Composite([difference = Original(registry, "Sub")](Composer& op) {
                     return DivGradient(op, difference);
                   }));
  registry.Add(GradientSchema({registry, "WeightedSum"}, {"dY"}, {})
                   .InputList("inputs", kFloatTypes)
                   .OutputList("gradients", "Of the tensors, and then perhaps of the weights.")
                   .Composite(WeightedSumGradient));
  registry.Add(ExtremeGradient({registry, "Max"}));
  registry.Add(ExtremeGradient({registry, "Min"}));
  registry.Add(GradientSchema({registry, "Mean"}, {"dY"}, {})
                   .OutputList("dX")
                   .Expression([](const OpContext& op, const Exprs& in) {
                     return Exprs(op.num_outputs(), in[0] / op.num_outputs());
                   }));
  registry.Add(Original(registry, "Dropout")
                   .WithArgs(Schema("DropoutGrad"))
                   .Doc("The gradient of Dropout.")
                   .Input("dY", kFloatTypes)
                   .OptionalInput("mask", kBoolType)
                   .Output("dX")
                   .Expression(DropoutGradient));
}

}  // namespace doppio
