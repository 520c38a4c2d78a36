// Functions that take more than one primitive to get right.

#include <limits>
#include <numbers>

#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// From here on, x * x + 1 rounds to x * x in any dtype.
constexpr double kLarge = 0x1p28;

Expr Asinh(const Expr& x) {
  const Expr magnitude = Where(x < 0, -x, x);
  const Expr a = Min(magnitude, kLarge);
  const Expr y = Where(magnitude < kLarge, Log1p(a + a * a / (1 + Sqrt(1 + a * a))),
                       Log(Max(magnitude, 1)) + std::numbers::ln2);
  return Where(x < 0, -y, y);
}

Expr Acosh(const Expr& x) {
  const Expr t = Min(x, kLarge) - 1;
  return Where(x < kLarge, Log1p(t + Sqrt(t) * Sqrt(t + 2)), Log(x) + std::numbers::ln2);
}

Expr Atanh(const Expr& x) {
  const Expr a = Where(x < 0, -x, x);
  const Expr y = Log1p(2 * a / (1 - a)) / 2;
  return Where(x < 0, -y, y);
}

Expr IsInf(const OpContext& op, const Expr& x) {
  return ((x == kInfinity) & Cast(op.arg<bool>("detect_positive"), DType::kBool)) |
         ((x == -kInfinity) & Cast(op.arg<bool>("detect_negative"), DType::kBool));
}

// Only the low `bits` of the exponent count.
Expr PowerByBits(Expr base, const Expr& exponent, int bits) {
  Expr power = Cast(1, base.dtype());
  for (int bit = 0; bit < bits; ++bit, base = base * base)
    power = Where((exponent & (1 << bit)) != 0, power * base, power);
  return power;
}

// From the exponent 64 on, only the powers of -1, 0 and 1 fit any dtype, and they repeat.
Expr IntegerPower(const Expr& x, const Expr& e) {
  const Expr is_small = (e >= 0) & (e < 64);
  const Expr power = PowerByBits(x, Where(is_small, e, (e & 1) + 62), 6);
  return Where((e >= 0) | (Abs(x) == 1), power, 0);
}

Exprs Power(const OpContext&, const Exprs& in) {
  const DType dtype = in[0].dtype();
  if (in[1].dtype() == dtype && kFloatTypes.contains(dtype)) return {Pow(in[0], in[1])};
  if (kIntegerTypes.contains(dtype) && kIntegerTypes.contains(in[1].dtype()))
    return {Cast(IntegerPower(Cast(in[0], DType::kInt64), Cast(in[1], DType::kInt64)), dtype)};
  return {Cast(Pow(Cast(in[0], DType::kFloat64), Cast(in[1], DType::kFloat64)), dtype)};
}

Expr Shift(const Expr& x, const Expr& count, bool left) {
  RequireOneDType({x, count});
  const Expr wide = Cast(x, DType::kInt32);
  const Expr factor = PowerByBits(Cast(2, DType::kInt32), count, 4);
  return Cast(Where(count < 16, left ? wide * factor : wide / factor, 0), x.dtype());
}

}  // namespace

DOPPIO_OPERATORS(special, registry) {
  registry.Add(Unary("Asinh", kFloatTypes, "The inverse hyperbolic sine of X.", Asinh));
  registry.Add(Unary("Acosh", kFloatTypes, "The inverse hyperbolic cosine of X.", Acosh));
  registry.Add(Unary("Atanh", kFloatTypes, "The inverse hyperbolic tangent of X.", Atanh));
  registry.Add(Unary("IsInf", kFloatTypes, "True where X is infinite, as bool.", IsInf)
                   .Arg("detect_positive", true, "Whether infinity counts.")
                   .Arg("detect_negative", true, "Whether minus infinity counts."));
  registry.Add(
      Schema("Power")
          .Doc("X to the power E, for any two dtypes. The result has X's, and is truncated "
               "if that is an integer.")
          .Input("X", kNumberTypes)
          .Input("E", kNumberTypes)
          .Output("Y")
          .Pointwise(Power));
  registry.Add(Schema("CastLike")
                   .Doc("Cast, to the dtype of another tensor.")
                   .Input("X", kPlainTypes)
                   .Input("like", kPlainTypes, "Only its dtype is used.")
                   .Output("Y")
                   .Expression([](const OpContext&, const Exprs& in) {
                     return Exprs{Cast(in[0], in[1].dtype())};
                   }));

  constexpr DTypeSet kUnsignedTypes = {DType::kUInt8, DType::kUInt16};
  registry.Add(Unary("BitwiseNot", kIntegerTypes, "The bits that are not set in X.",
                     [](const Expr& x) { return -x - 1; }));
  registry.Add(Binary("ShiftLeft", kUnsignedTypes, "The bits of A, B places higher.",
                      [](const Expr& a, const Expr& b) { return Shift(a, b, true); }));
  registry.Add(Binary("ShiftRight", kUnsignedTypes, "The bits of A, B places lower.",
                      [](const Expr& a, const Expr& b) { return Shift(a, b, false); }));
}

}  // namespace doppio
