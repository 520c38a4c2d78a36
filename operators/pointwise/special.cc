// Functions that take more than one primitive to get right.

#include <limits>
#include <numbers>

#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"

#include "doppio/operators/common/dtypes.h"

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
  if (!kFloatTypes.contains(dtype) && !kFloatTypes.contains(in[1].dtype()))
    return {Cast(IntegerPower(Cast(in[0], DType::kInt64), Cast(in[1], DType::kInt64)), dtype)};
  return {Cast(Pow(Cast(in[0], DType::kFloat64), Cast(in[1], DType::kFloat64)), dtype)};
}

// Each bit of the count moves the number by its own distance. Complementing a negative number
// before and after makes ones come in from the left.
Expr Shift(const Expr& x, const Expr& count, bool left) {
  RequireOneDType({x, count});
  const auto bits = static_cast<int>(8 * SizeOf(x.dtype()));
  const DType wide = bits < 32 ? DType::kInt32 : DType::kInt64;
  const Expr places = Cast(count, wide);
  const Expr fill = left ? Cast(0, wide) : -Cast(x < 0, wide);
  Expr y = Cast(x, wide) ^ fill;
  for (int step = 1; step < bits; step *= 2)
    y = Where((places & step) == 0, y, left ? y * (int64_t{1} << step) : ShiftRight(y, step));
  return Cast(Where((places >= 0) & (places < bits), y, 0) ^ fill, x.dtype());
}

Parts BitCast(Composer& op) {
  const Part x = op.input_part(0);
  const DType dtype = DTypeArg(op, "to", kUnquantizedTypes);
  Require(SizeOf(dtype) == SizeOf(x.dtype()), x.dtype(), " and ", dtype, " differ in size");
  const DType bits = dtype == DType::kBool ? DType::kUInt8 : dtype;
  return {CastPart(op, op.View(x, {bits, x.shape()}, x.strides, 0), dtype)};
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
          .Input("E", kNumberTypes | kWideUnsignedTypes)
          .Output("Y")
          .Pointwise(Power));
  registry.Add(Schema("CastLike")
                   .Doc("Cast, to the dtype of another tensor.")
                   .Input("X", kUnquantizedTypes)
                   .Input("like", kUnquantizedTypes, "Only its dtype is used.")
                   .Output("Y")
                   .Expression([](const OpContext&, const Exprs& in) {
                     return Exprs{Cast(in[0], in[1].dtype())};
                   }));

  registry.Add(Schema("BitCast")
                   .Doc("The bits of X, as another dtype of the same size.")
                   .Input("X", kUnquantizedTypes)
                   .Output("Y")
                   .RequiredArg("to", {ArgumentKind::kInt, ArgumentKind::kString}, "As Cast's.")
                   .Composite(BitCast));
  constexpr DTypeSet kWholeTypes = kIntegerTypes | kWideUnsignedTypes;
  registry.Add(Unary("BitwiseNot", kWholeTypes, "The bits that are not set in X.",
                     [](const Expr& x) { return -x - 1; }));
  registry.Add(Binary("ShiftLeft", kWholeTypes, "The bits of A, B places higher.",
                      [](const Expr& a, const Expr& b) { return Shift(a, b, true); }));
  registry.Add(Binary("ShiftRight", kWholeTypes,
                      "The bits of A, B places lower. A negative number stays negative.",
                      [](const Expr& a, const Expr& b) { return Shift(a, b, false); }));
}

}  // namespace doppio
