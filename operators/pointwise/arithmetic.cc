#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

constexpr DTypeSet kArithmeticTypes = kNumberTypes | kWideUnsignedTypes;

Expr Fold(const Exprs& inputs, Expr (*combine)(const Expr&, const Expr&)) {
  return std::accumulate(inputs.begin() + 1, inputs.end(), inputs[0], combine);
}

Schema Variadic(std::string type, DTypeSet dtypes, std::string doc,
                Expr (*function)(const Exprs&)) {
  return Schema(std::move(type))
      .Doc(std::move(doc) + " They broadcast as in NumPy.")
      .InputList("X", dtypes)
      .Output("Y")
      .Pointwise([function](const OpContext&, const Exprs& in) { return Exprs{function(in)}; });
}

Expr Sign(const Expr& x) {
  const DType dtype = Widened(x.dtype());
  return Cast(Where(x > 0, 1, Where(x < 0, Cast(-1, dtype), 0)), x.dtype());
}

// `exponent` is 1 or more.
Expr RepeatedProduct(const Expr& x, int64_t exponent) {
  if (exponent == 1) return x;
  const Expr root = RepeatedProduct(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

Expr PowByConstant(const Expr& x, float exponent) {
  if (exponent == 0) return Cast(1, x.dtype());
  if (kIntegerTypes.contains(x.dtype())) {
    Require(exponent > 0 && exponent < 0x1p63F && exponent == std::floor(exponent),
            "integers take a whole `exponent` of 0 or more, not ", exponent,
            "; convert them to floats with Cast");
    return RepeatedProduct(x, static_cast<int64_t>(exponent));
  }
  if (exponent == 1 || exponent == 2 || exponent == 3) {
    return RepeatedProduct(x, static_cast<int64_t>(exponent));
  }
  if (exponent == -1) return 1 / x;
  if (exponent == 0.5F) return Sqrt(x);
  if (exponent == -0.5F) return 1 / Sqrt(x);
  return Pow(x, exponent);
}

Exprs PowOfArgumentOrInput(const OpContext& op, const Exprs& in) {
  Require(op.has_arg("exponent") != (in.size() == 2),
          "give the exponent once: as the argument `exponent`, or as a second input");
  return {in.size() == 2 ? Pow(in[0], in[1]) : PowByConstant(in[0], op.arg<float>("exponent"))};
}

// Integers take the nearest value within the bound, as `round` gives it, that their dtype holds.
Expr ClipBound(const ArgumentValue& bound, DType dtype, float (*round)(float)) {
  const bool is_int = bound.kind() == ArgumentKind::kInt;
  Require(is_int || !std::isnan(bound.as<float>()), "`min` and `max` must not be NaN");
  if (kFloatTypes.contains(dtype)) return is_int ? Expr(bound.as<int64_t>()) : bound.as<float>();
  const auto [low, high] = IntegerRange(dtype);
  if (is_int) return std::clamp(bound.as<int64_t>(), low, high);
  const double whole = round(bound.as<float>());
  if (whole <= static_cast<double>(low)) return low;
  if (whole >= static_cast<double>(high)) return high;
  Require(std::abs(whole) < 0x1p24, "a bound of ", whole,
          " may have lost digits; write it as `i:`");
  return static_cast<int64_t>(whole);
}

Expr Clip(const OpContext& op, const Expr& x) {
  Expr y = x;
  if (op.has_arg("max")) y = Min(y, ClipBound(op.argument("max"), x.dtype(), std::floor));
  if (op.has_arg("min")) y = Max(y, ClipBound(op.argument("min"), x.dtype(), std::ceil));
  return y;
}

// The gradient of a sum or a difference.
void Unbroadcast(Backward& b) {
  // SumReduceLike cannot tell which of two inputs of one rank that argument has moved.
  if (b.forward().arguments.contains("align_axis")) return Differentiate(b);
  for (int i = 0; i < b.num_inputs(); ++i) {
    if (!b.wants(i)) continue;
    const bool is_negated = i == 1 && b.forward().type == "Sub";
    const std::string sum = is_negated ? b.Temporary() : b.input_gradient(i);
    b.Add("SumReduceLike", {b.output_gradient(0), b.input(i)}, {sum},
          i == 1 ? b.forward().arguments : Arguments{});
    if (is_negated) b.Add("Negative", {sum}, {b.input_gradient(i)}, {});
  }
}

}  // namespace

DOPPIO_OPERATORS(arithmetic, registry) {
  registry.Add(
      Binary("Add", kArithmeticTypes, "A + B. Integers wrap.", operator+).Gradient(Unbroadcast));
  registry.Add(
      Binary("Sub", kArithmeticTypes, "A - B. Integers wrap.", operator-).Gradient(Unbroadcast));
  registry.Add(Binary("Mul", kArithmeticTypes, "A * B. Integers wrap.", operator*));
  registry.Add(Binary("Div", kArithmeticTypes,
                      "A / B. Integers truncate toward zero, and a zero among their divisors is "
                      "an error.",
                      operator/));

  registry.Add(Variadic("Sum", kArithmeticTypes, "The sum of the inputs, added from first to last.",
                        [](const Exprs& in) { return Fold(in, operator+); })
                   .Gradient(Unbroadcast));
  registry.Add(Variadic("Mean", kFloatTypes, "The mean of the inputs.",
                        [](const Exprs& in) { return Fold(in, operator+) / in.size(); }));
  registry.Add(Variadic("Max", kArithmeticTypes, "The largest of the inputs, or NaN if one is NaN.",
                        [](const Exprs& in) { return Fold(in, Max); }));
  registry.Add(Variadic("Min", kArithmeticTypes,
                        "The smallest of the inputs, or NaN if one is NaN.",
                        [](const Exprs& in) { return Fold(in, Min); }));

  registry.Add(Unary("Negative", kNumberTypes, "-X. Integers wrap.", operator-));
  registry.Add(
      Unary("Abs", kNumberTypes, "The magnitude of X. The lowest integer stays itself.", Abs));
  registry.Add(
      Unary("Sign", kNumberTypes, "1 where X > 0, -1 where X < 0, and 0 at zero and NaN.", Sign));
  registry.Add(Unary("Sqr", kNumberTypes, "X * X.", [](const Expr& x) { return x * x; }));
  registry.Add(Unary("Cube", kNumberTypes, "X * X * X.", [](const Expr& x) { return x * x * x; }));
  registry.Add(Unary("Scale", kFloatTypes, "X * scale.", [](const OpContext& op, const Expr& x) {
                 return x * op.arg<float>("scale");
               }).Arg("scale", 1.0F, "The factor."));

  const std::vector<ArgumentKind> number = {ArgumentKind::kFloat, ArgumentKind::kInt};
  registry.Add(Unary("Clip", kNumberTypes, "max(min(X, max), min). NaN stays NaN.", Clip)
                   .OptionalArg("min", number, "The lower bound; without it there is none.")
                   .OptionalArg("max", number, "The upper bound; without it there is none."));

  registry.Add(Schema("Pow")
                   .Doc("X to the power E, or to the power `exponent`. An `exponent` of 0, 1, 2, "
                        "3, -1, 0.5 or "
                        "-0.5 costs only products, a quotient or a square root; as in NumPy, that "
                        "root of -inf "
                        "is NaN.")
                   .Input("X", kNumberTypes, "Integers need a whole `exponent` of 0 or more.")
                   .OptionalInput("E", kFloatTypes, "The exponents, which broadcast.")
                   .Output("Y")
                   .OptionalArg("exponent", {ArgumentKind::kFloat}, "The exponent, in place of E.")
                   .Pointwise(PowOfArgumentOrInput));
}

}  // namespace doppio
