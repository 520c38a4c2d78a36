// For a >= 0, P(Z > a) = exp(-a^2 / 2) * p(u - 1/2) / (a + knee), with u = a / (a + knee). The
// polynomial p interpolates at the Chebyshev nodes of the range of u, up to where the result
// underflows. Each engine has this form for float32, with a knee of 3.

#include <array>
#include <span>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

Expr UpperTailOfFloat64(const Expr& magnitude) {
  constexpr double kKnee = 5;
  constexpr double kUnderflow = 40;
  static constexpr std::array kHighestPowerFirst = {
      0.002581211481831421, -0.0037213366999130225, -0.013440334802815819, 0.005851044855287753,
      0.027190625184680607, -0.01124940557768119,   -0.04516326561441326,  0.03265968687198009,
      0.06830407738298314,  -0.10191981678115494,   -0.06079926661165305,  0.2789886936752301,
      -0.2042546271449875,  -0.38315224092729466,   1.3308842766814555,    -2.2117964383084088,
      2.6403258587071154,   -2.508265253373147,     1.981222463880004,     -1.3307650057801061,
      0.7691930497500629};
  const Expr a = Min(magnitude, kUnderflow);
  const Expr offset = a / (a + kKnee) - 0.5;
  Expr polynomial = kHighestPowerFirst.front();
  for (const double coefficient : std::span(kHighestPowerFirst).subspan(1)) {
    polynomial = polynomial * offset + coefficient;
  }
  return polynomial / (a + kKnee) * Exp(a * a * -0.5);
}

}  // namespace

Expr NormalCdf(const Expr& x) {
  RequireDType(x, kFloatTypes, "NormalCdf");
  if (x.dtype() != DType::kFloat64) {
    return Wrap(Apply(Primitive::kNormalCdf, DType::kFloat32, {Widened(x)}), x.dtype());
  }
  const Expr tail = UpperTailOfFloat64(Where(x < 0, -x, x));
  return Where(x < 0, tail, 1 - tail);
}

}  // namespace doppio
