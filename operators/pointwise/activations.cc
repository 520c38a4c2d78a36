// Each formula is right at the infinities, and neither side of a Where can overflow. A Where takes
// the place of Abs and Max where the function is smooth at 0, so that the formula is too.

#include <numbers>

#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

Expr MinusMagnitude(const Expr& x) { return Where(x < 0, x, -x); }
Expr PositivePart(const Expr& x) { return Where(x < 0, 0, x); }

Expr Softplus(const Expr& x) { return PositivePart(x) + Log1p(Exp(MinusMagnitude(x))); }

Expr Swish(const Expr& x) {
  constexpr int kUnderflow = -1000;  // The sigmoid is 0 here, and -inf * 0 would be NaN.
  return Max(x, kUnderflow) * Sigmoid(x);
}

Expr Softsign(const Expr& x) {
  constexpr double kSaturation = 0x1p60;  // The result is 1 here, and inf / inf would be NaN.
  const Expr finite = Clamp(x, -kSaturation, kSaturation);
  return finite / (1 + Abs(finite));
}

Expr Elu(const Expr& x, float alpha) { return Where(x > 0, x, alpha * Expm1(Where(x > 0, 0, x))); }

Expr LeakyRelu(const OpContext& op, const Expr& x) {
  const float alpha = op.arg<float>("alpha");
  return alpha == 0 ? Max(x, 0) : Where(x >= 0, x, alpha * x);
}

Exprs PRelu(const OpContext& op, const Exprs& in) {
  const Expr& x = in[0];
  const int64_t slopes = in[1].spec().size();
  const int axis = IsChannelsLast(op) ? x.rank() - 1 : 1;
  Shape along_channels(x.rank(), 1);
  if (slopes != 1) {
    Require(0 <= axis && axis < x.rank() && x.shape()[axis] == slopes,
            "there must be one slope, or one for each channel (dimension ", axis, " of ", x.shape(),
            "), and there are ", slopes);
    along_channels[axis] = slopes;
  }
  return {Where(x > 0, x, x * Reshape(in[1], along_channels))};
}

Expr Gelu(const OpContext& op, const Expr& x) {
  constexpr int kUnderflow = -40;  // The probability is 0 here, and -inf * 0 would be NaN.
  if (!op.arg<bool>("fast_gelu")) return Max(x, kUnderflow) * NormalCdf(x);
  // (1 + tanh(t)) / 2 is sigmoid(2 t), which keeps its tail.
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr int kSaturation = 30;
  const Expr floored = Max(x, -kSaturation);
  const Expr t = Min(floored, kSaturation);
  return floored * Sigmoid(t * (t * t * (kSlope * 0.044715) + kSlope));
}

Expr Logit(const OpContext& op, const Expr& x) {
  const double eps = op.arg<float>("eps");
  Require(eps > 0 && eps < 0.5, "`eps` is ", eps, ", and must lie strictly between 0 and 0.5");
  const Expr p = Clamp(x, eps, 1 - eps);
  // The log of a quotient near 1 would lose the small results around p = 1/2.
  const Expr nearer_end = Where(p < 0.5, p, 1 - p);
  const Expr magnitude = Log1p((1 - 2 * nearer_end) / nearer_end);
  return Where(p < 0.5, -magnitude, magnitude);
}

void RegisterPiecewiseLinear(Registry& registry) {
  registry.Add(Unary("Relu", kNumberTypes, "max(X, 0). NaN stays NaN.", [](const Expr& x) {
                 return Max(x, 0);
               }).Gradient(GradientFromOutput));
  registry.Add(
      Unary("ReluN", kFloatTypes, "min(max(X, 0), n).", [](const OpContext& op, const Expr& x) {
        const float n = op.arg<float>("n");
        Require(n > 0, "`n` is ", n, ", and must be positive");
        return Clamp(x, 0, n);
      }).Arg("n", 6.0F, "The cap."));
  registry.Add(Unary("LeakyRelu", kFloatTypes, "X where X >= 0, else alpha * X.", LeakyRelu)
                   .Arg("alpha", 0.01F, "The slope below zero."));
  registry.Add(Schema("PRelu")
                   .Doc("X where X > 0, else X * slope.")
                   .Input("X", kFloatTypes)
                   .Input("slope", kFloatTypes, "One element, or one for each channel.")
                   .Output("Y")
                   .Arg("order", "NCHW", "The channels are dimension 1, or with NHWC the last.")
                   .IgnoredArgs({"alpha"})
                   .Expression(PRelu));
  registry.Add(Unary("ThresholdedRelu", kFloatTypes, "X where X > alpha, else 0, also at NaN.",
                     [](const OpContext& op, const Expr& x) {
                       return Where(x > op.arg<float>("alpha"), x, 0);
                     })
                   .Arg("alpha", 1.0F, "The threshold."));
  registry.Add(Unary("HardSigmoid", kFloatTypes, "alpha * X + beta, clipped to [0, 1].",
                     [](const OpContext& op, const Expr& x) {
                       return Clamp(x * op.arg<float>("alpha") + op.arg<float>("beta"), 0, 1);
                     })
                   .Arg("alpha", 0.2F, "The slope.")
                   .Arg("beta", 0.5F, "The value at zero."));
}

void RegisterCurved(Registry& registry) {
  registry.Add(
      Unary("Sigmoid", kFloatTypes, "1 / (1 + exp(-X)).", Sigmoid).Gradient(GradientFromOutput));
  registry.Add(Unary("Softplus", kFloatTypes, "log(1 + exp(X)), without overflow.", Softplus));
  registry.Add(Unary("Softsign", kFloatTypes, "X / (1 + abs(X)).", Softsign));
  registry.Add(Unary("Swish", kFloatTypes, "X * sigmoid(X), also called SiLU.", Swish));
  registry.Add(
      Unary("Elu", kFloatTypes, "X where X > 0, else alpha * (exp(X) - 1).",
            [](const OpContext& op, const Expr& x) { return Elu(x, op.arg<float>("alpha")); })
          .Arg("alpha", 1.0F, "The magnitude of the limit at -inf."));
  registry.Add(Unary("Selu", kFloatTypes, "scale * Elu(X).",
                     [](const OpContext& op, const Expr& x) {
                       return op.arg<float>("scale") * Elu(x, op.arg<float>("alpha"));
                     })
                   .Arg("alpha", 1.6732632F, "Elu's alpha.")
                   .Arg("scale", 1.0507010F, "The slope above zero."));
  registry.Add(Unary("Gelu", kFloatTypes, "X * (1 + erf(X / sqrt(2))) / 2.", Gelu)
                   .Arg("fast_gelu", false,
                        "Use tanh(sqrt(2 / pi) * (X + 0.044715 * X^3)) in place of the erf."));
  registry.Add(Unary("Logit", kFloatTypes,
                     "log(P / (1 - P)), where P is X clipped to [eps, 1 - eps].", Logit)
                   .Arg("eps", 1e-6F, "Strictly between 0 and 0.5."));
}

}  // namespace

DOPPIO_OPERATORS(activations, registry) {
  RegisterPiecewiseLinear(registry);
  RegisterCurved(registry);
}

}  // namespace doppio
