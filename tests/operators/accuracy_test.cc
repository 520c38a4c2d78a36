// Holds each function to the bound in docs/accuracy.md, and prints the error that it measures.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <map>
#include <numbers>
#include <random>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

struct BoundedFunction {
  std::string name;  // The operator's type, then any remark.
  Real (*reference)(Real);
  double bound;  // In ulps.
  Arguments arguments{};
  Real lowest = -kInf;
  double bound_of_float64 = bound;
};

Real Sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }
Real Times(Real x, Real weight) { return weight == 0 ? 0 : x * weight; }
Real Swish(Real x) { return Times(x, Sigmoid(x)); }
Real Elu(Real x, float alpha) { return x > 0 ? x : alpha * std::expm1(x); }
Real Gelu(Real x) { return Times(x, std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2); }

Real FastGelu(Real x) {
  const Real t = std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x);
  return Times(x, Sigmoid(2 * t));
}

constexpr float kEps = 0x1p-20;
Real Logit(Real x) {
  const Real p = std::clamp<Real>(x, kEps, 1 - kEps);
  return p < 0.25 ? std::log(p / (1 - p)) : 2 * std::atanh(2 * p - 1);
}

const std::vector<BoundedFunction>& Functions() {
  static const std::vector<BoundedFunction> kFunctions = {
      {"Sqrt", std::sqrt, 0.501},
      {"Rsqrt", [](Real x) { return 1 / std::sqrt(x); }, 1.5},
      {"Cbrt", std::cbrt, 1.5},
      {"Exp", std::exp, 2.5},
      {"Expm1", std::expm1, 2},
      {"Log", std::log, 1.5},
      {"Log1p", std::log1p, 1.5},
      {"Sin", std::sin, 2.5},
      {"Cos", std::cos, 2.5},
      {"Tan", std::tan, 4.5},
      {"Asin", std::asin, 2.5},
      {"Acos", std::acos, 2.5},
      {"Atan", std::atan, 2.5},
      {"Sinh", std::sinh, 3.5},
      {"Cosh", std::cosh, 3.5},
      {"Tanh", std::tanh, 2.5},
      {"Erf", std::erf, 2.5},
      {"Pow, exponent -2.75",
       [](Real x) { return std::pow(x, -2.75L); },
       4.5,
       {{"exponent", -2.75}}},
      {"Pow, exponent 5", [](Real x) { return std::pow(x, 5.0L); }, 4.5, {{"exponent", 5.0}}},
      {"Sigmoid", Sigmoid, 5},
      {"Softplus", [](Real x) { return x > 100 ? x : std::log1p(std::exp(x)); }, 5},
      {"Softsign",
       [](Real x) { return std::isinf(x) ? std::copysign(1.0L, x) : x / (1 + std::abs(x)); }, 1.5},
      {"Elu", [](Real x) { return Elu(x, 1); }, 2},
      {"Selu", [](Real x) { return 1.0507010F * Elu(x, 1.6732632F); }, 5},
      {"Logit", Logit, 4, {{"eps", kEps}}},
      {"Swish, x >= -87", Swish, 6, {}, -87},
      {"Swish", Swish, 128, {}, -kInf, 1024},
      {"Gelu, x >= -2", Gelu, 10, {}, -2},
      {"Gelu", Gelu, 128, {}, -kInf, 1024},
      {"Gelu, fast, x >= -2", FastGelu, 16, {{"fast_gelu", true}}, -2},
      {"Gelu, fast", FastGelu, 256, {{"fast_gelu", true}}, -kInf, 2048},
  };
  return kFunctions;
}

// The special values; every exponent; and evenly the ranges where functions bend and overflow.
Tensor Sweep(DType dtype) {
  constexpr int kSamplesOfEachKind = 4000;
  std::mt19937_64 random(1);
  std::uniform_real_distribution<Real> unit(-1, 1);
  Reals values = SpecialValues(dtype);
  const Real overflow = std::log(Highest(dtype));
  const int samples = kHalfTypes.contains(dtype) ? kSamplesOfEachKind / 10 : kSamplesOfEachKind;
  for (int i = 0; i < samples; ++i) {
    for (const Real range : {1.0L, 4.0L, 40.0L, 1.2L * overflow}) {
      values.push_back(range * unit(random));
    }
    const Real sign = i % 2 == 0 ? 1 : -1;
    values.push_back(sign * (overflow + unit(random)));
    values.push_back(sign * std::exp(1.2L * overflow * unit(random)));
  }
  return Make({dtype, {std::ssize(values)}}, values);
}

// An infinity counts as the float after the highest.
Real ErrorInUlps(DType dtype, Real actual, Real exact) {
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) == std::isnan(exact) ? 0 : kInf;
  }
  if (actual == exact) return 0;
  const Real highest = Highest(dtype);
  const Real limit = highest + Ulp(dtype, highest);
  return std::abs(std::clamp(actual, -limit, limit) - std::clamp(exact, -limit, limit)) /
         Ulp(dtype, std::min(std::abs(exact), highest));
}

class Accuracy : public OperatorTest {
 protected:
  static double Measure(const BoundedFunction& f, DType dtype, double bound) {
    static std::map<DType, Tensor> sweeps;
    Tensor& x = sweeps[dtype];
    if (!x.defined()) x = Sweep(dtype);
    const Reals inputs = Values(x);
    const Reals outputs = Values(Apply(f.name.substr(0, f.name.find(',')), {x}, f.arguments));
    Real worst = 0;
    size_t at = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] < f.lowest) continue;
      const Real error = ErrorInUlps(dtype, outputs[i], f.reference(inputs[i]));
      if (error > worst) std::tie(worst, at) = std::pair(error, i);
    }
    EXPECT_LE(worst, bound) << f.name << " of the " << dtype << " " << inputs[at] << " is "
                            << outputs[at] << ", and should be " << f.reference(inputs[at]);
    return static_cast<double>(worst);
  }
};

std::vector<Target> OptimizedTargets() {
  std::vector<Target> targets = DevicesAndInstructionSets();
  std::erase_if(targets, [](const Target& target) { return !target.optimize; });
  return targets;
}
DOPPIO_TEST_ON(OptimizedTargets(), Accuracy);

TEST_P(Accuracy, Float32AndFloat64AreWithinTheirBounds) {
  std::cout << "| Function | float32 | float64 |\n";
  for (const BoundedFunction& f : Functions()) {
    std::cout << StrCat("| ", f.name, " | ", std::fixed, std::setprecision(2),
                        Measure(f, kFloat32, f.bound), " | ",
                        Measure(f, kFloat64, f.bound_of_float64), " |\n");
  }
}

TEST_P(Accuracy, HalvesAreRoundedOnceFromFloat32) {
  for (const BoundedFunction& f : Functions()) {
    for (const DType dtype : kHalfTypes.members()) {
      Measure(f, dtype, 0.5 + f.bound * Ulp(kFloat32, 1) / Ulp(dtype, 1));
    }
  }
}

TEST_P(Accuracy, PowOfTwoInputsIsWithinItsBound) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    const Tensor x = Sample({dtype, {kOddSize, 1}}, 1);
    const Tensor e = Sample({dtype, {131}}, 2);
    const Reals bases = Values(x);
    const Reals exponents = Values(e);
    const Reals powers = Values(Apply("Pow", {x, e}));
    for (size_t i = 0; i < powers.size(); ++i) {
      const Real base = bases[i / exponents.size()];
      const Real exponent = exponents[i % exponents.size()];
      ASSERT_LE(ErrorInUlps(dtype, powers[i], std::pow(base, exponent)), 4.5)
          << dtype << " " << base << " ^ " << exponent << " is " << powers[i];
    }
  }
}

}  // namespace
}  // namespace doppio::test
