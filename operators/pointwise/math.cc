#include "doppio/operators/common/elementwise.h"

namespace doppio {

DOPPIO_OPERATORS(math, registry) {
  const auto add = [&](const char* type, const char* doc, Expr (*function)(const Expr&)) {
    registry.Add(Unary(type, kFloatTypes, doc, function));
  };
  add("Floor", "X rounded down to a whole number.", Floor);
  add("Ceil", "X rounded up to a whole number.", Ceil);
  add("Round", "X rounded to the nearest whole number, with ties to even.", Round);
  add("Reciprocal", "1 / X.", [](const Expr& x) { return 1 / x; });
  add("Sqrt", "The square root of X.", Sqrt);
  add("Rsqrt", "1 / sqrt(X).", [](const Expr& x) { return 1 / Sqrt(x); });
  add("Cbrt", "The cube root of X.", Cbrt);
  add("Exp", "e to the power X.", Exp);
  add("Expm1", "exp(X) - 1, accurate near 0.", Expm1);
  add("Log", "The natural logarithm of X.", Log);
  add("Log1p", "log(1 + X), accurate near 0.", Log1p);
  add("Sin", "The sine of X, which is in radians.", Sin);
  add("Cos", "The cosine of X, which is in radians.", Cos);
  add("Tan", "The tangent of X, which is in radians.", Tan);
  add("Asin", "The inverse sine of X, in radians.", Asin);
  add("Acos", "The inverse cosine of X, in radians.", Acos);
  add("Atan", "The inverse tangent of X, in radians.", Atan);
  add("Sinh", "The hyperbolic sine of X.", Sinh);
  add("Cosh", "The hyperbolic cosine of X.", Cosh);
  add("Erf", "The error function of X.", Erf);
  registry.Add(Unary("Tanh", kFloatTypes, "The hyperbolic tangent of X.", Tanh)
                   .Gradient(GradientFromOutput));
}

}  // namespace doppio
