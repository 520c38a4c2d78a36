#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Arguments Typed(DType dtype, Arguments arguments) {
  arguments["dtype"] = std::string(Name(dtype));
  return arguments;
}

using Fill = OperatorTest;
DOPPIO_TEST_ON(Devices(), Fill);

TEST_P(Fill, ConstantInEveryDType) {
  for (const DType dtype : kPlainTypes.members()) {
    const bool is_float = kFloatTypes.contains(dtype);
    const Real value = is_float ? -0.1F : Highest(dtype);
    const ArgumentValue given = is_float ? ArgumentValue(value) : ArgumentValue(int64_t(value));
    EXPECT_TRUE(
        Same(Apply("ConstantFill", {}, Typed(dtype, {{"shape", Ints{3, 67}}, {"value", given}})),
             Make({dtype, {3, 67}}, Reals(201, value))));
  }
}

TEST_P(Fill, ConstantTakesItsDTypeFromTheValue) {
  EXPECT_TRUE(Same(Apply("ConstantFill", {}), Make(Shape{}, {0})));
  EXPECT_TRUE(Same(Apply("ConstantFill", {}, {{"value", -0.0}}), Make(Shape{}, {-0.0L})));
  EXPECT_TRUE(Same(Apply("ConstantFill", {}, {{"value", 4}}), Make({kInt64, {}}, {4})));
  EXPECT_TRUE(
      Same(Apply("ConstantFill", {}, {{"value", 4.0}, {"dtype", 2}}), Make({kInt32, {}}, {4})));
  EXPECT_TRUE(Same(Apply("ConstantFill", {Make({2}, {0, 0}), Make({kInt16, {1}}, {9})}),
                   Make({kInt16, {2}}, {9, 9})));
}

TEST_P(Fill, EveryKindTakesItsShapeInEachWay) {
  const Tensor sizes = Make({kInt32, {2}}, {3, 1});
  for (const std::string type : {"ConstantFill", "GivenTensorFill", "UniformFill", "UniformIntFill",
                                 "GaussianFill", "XavierFill", "MSRAFill"}) {
    const auto shape = [&](const Tensors& inputs, Arguments arguments, int count) {
      if (type == "GivenTensorFill") arguments["values"] = Floats(count, 1);
      return Apply(type, inputs, arguments).shape();
    };
    EXPECT_EQ(shape({}, {{"shape", Ints{2, 0}}}, 0), (Shape{2, 0})) << type;
    EXPECT_EQ(shape({sizes}, {{"extra_shape", Ints{4}}}, 8), (Shape{2, 4})) << type;
    EXPECT_EQ(shape({sizes}, {{"input_as_shape", true}}, 3), (Shape{3, 1})) << type;
  }
}

TEST_P(Fill, GivenValues) {
  const auto given = [](const char* type, const ArgumentValue& values, Arguments arguments = {}) {
    arguments.insert({{"shape", Ints{2}}, {"values", values}});
    return Apply(type, {}, arguments);
  };
  for (const DType dtype : kPlainTypes.members()) {
    EXPECT_TRUE(
        Same(given("GivenTensorFill", Ints{1, 0}, Typed(dtype, {})), Make({dtype, {2}}, {1, 0})));
  }
  const std::string bytes("\0\xFF", 2);
  const Arguments parameters = {{"Y_scale", 0.5}, {"Y_zero_point", 3}};
  const std::pair<Tensor, Tensor> cases[] = {
      {given("GivenTensorFill", Floats{0.1F, -2}), Make({2}, {0.1F, -2})},
      {given("GivenTensorDoubleFill", Floats{0.1F, -2}), Make({kFloat64, {2}}, {0.1F, -2})},
      {given("GivenTensorBoolFill", Ints{0, 1}), Make({kBool, {2}}, {0, 1})},
      {given("GivenTensorInt16Fill", Ints{-300, 1}), Make({kInt16, {2}}, {-300, 1})},
      {given("GivenTensorIntFill", Ints{-70000, 1}), Make({kInt32, {2}}, {-70000, 1})},
      {given("GivenTensorInt64Fill", Ints{9007199254740993, 1}),
       Make({kInt64, {2}}, {0x1p53L + 1, 1})},
      {given("GivenTensorByteStringToUInt8Fill", Strings{bytes}), Make({kUInt8, {2}}, {0, 255})},
      {given("Int8GivenTensorFill", bytes, parameters),
       Make({kQUInt8, {2}, {{0.5}, {3}}}, {0, 255})},
      {given("Int8GivenIntTensorFill", Ints{-70000, 1}, parameters),
       Make({kQInt32, {2}, {{0.5}, {3}}}, {-70000, 1})},
  };
  for (const auto& [actual, expected] : cases) EXPECT_TRUE(Same(actual, expected));
}

TEST_P(Fill, WritingToAGivenTensorLeavesTheNetAsItWas) {
  Net net;
  net.Add("GivenTensorFill", {}, {"W"}, {{"shape", Ints{2}}, {"values", Floats{1, 2}}});
  net.Add("Add", {"W", "W"}, {"W"});
  Runner runner(net, options());
  Workspace workspace;
  for (int run = 0; run < 3; ++run) {
    runner.Run(workspace);
    EXPECT_EQ(Values(workspace.Fetch("W")), (Reals{2, 4}));
  }
}

constexpr int64_t kDraws = 20011;

// Kolmogorov and Smirnov's statistic, which true draws keep below 2.3 in all but 1 of 20,000 tries.
void ExpectDistribution(const Tensor& draws, const std::function<Real(Real)>& cumulative) {
  Reals sorted = Values(draws);
  std::ranges::sort(sorted);
  Real distance = 0;
  for (int64_t i = 0; i < kDraws; ++i) {
    distance = std::max(distance, std::abs(cumulative(sorted[i]) - (i + 0.5L) / kDraws));
  }
  EXPECT_LT(distance * std::sqrt(kDraws), 2.3) << draws.spec();
}

void ExpectUniform(const Tensor& draws, Real low, Real high) {
  const auto [least, most] = std::ranges::minmax(Values(draws));
  EXPECT_TRUE(low <= least && most <= high) << least << " to " << most;
  ExpectDistribution(draws, [&](Real x) { return (x - low) / (high - low); });
}

void ExpectNormal(const Tensor& draws, Real mean, Real deviation) {
  ExpectDistribution(
      draws, [&](Real x) { return std::erfc((mean - x) / deviation / std::numbers::sqrt2) / 2; });
}

// Each of the remainders is as frequent as chance allows, within five deviations.
void ExpectEvenRemainders(const Tensor& draws, int64_t divisor) {
  std::vector<int> counts(divisor);
  for (const Real x : Values(draws)) ++counts[(int64_t(x) % divisor + divisor) % divisor];
  const double mean = double{kDraws} / divisor;
  for (const int count : counts) EXPECT_NEAR(count, mean, 5 * std::sqrt(mean)) << draws.spec();
}

class RandomFill : public OperatorTest {
 protected:
  static Tensor Draw(const std::string& type, Arguments arguments, const Options& on = options()) {
    arguments.insert({"shape", Ints{kDraws}});
    return RunOperator({.type = type, .arguments = arguments}, {}, 1, on)[0];
  }
};
DOPPIO_TEST_ON(Devices(), RandomFill);

TEST_P(RandomFill, FloatsHaveTheirDistributions) {
  for (const DType dtype : kFloatTypes.members()) {
    const Tensor uniform = Draw("UniformFill", Typed(dtype, {{"min", -3.0}, {"max", 5.0}}));
    EXPECT_EQ(uniform.dtype(), dtype);
    ExpectUniform(uniform, -3, 5);
    ExpectNormal(Draw("GaussianFill", Typed(dtype, {{"mean", 1.0}, {"std", 3.0}})), 1, 3);
  }
  ExpectUniform(Draw("UniformFill", {{"min", -3e38}, {"max", 3e38}}), -3e38F, 3e38F);
  EXPECT_EQ(Values(Draw("UniformFill", {{"min", 0.1}, {"max", 0.1}})), Reals(kDraws, 0.1F));
  const Real limit = std::sqrt(3.0F / kDraws);
  ExpectUniform(Draw("XavierFill", {{"shape", Ints{1, kDraws}}}), -limit, limit);
  ExpectNormal(Draw("MSRAFill", {{"shape", Ints{1, kDraws}}}), 0, std::numbers::sqrt2);
}

TEST_P(RandomFill, DoublesUseAllTheirBits) {
  const Reals draws = Values(Draw("UniformFill", Typed(kFloat64, {})));
  ExpectEvenRemainders(Generate({kInt64, {kDraws}}, [&](int64_t i) { return draws[i] * 0x1p53L; }),
                       4);
}

TEST_P(RandomFill, IntegersIncludeBothBoundsWithoutBias) {
  for (const DType dtype : kIntegerTypes.members()) {
    const auto draw = [&](Real low, Real high) {
      return Draw("UniformIntFill", Typed(dtype, {{"min", int64_t(low)}, {"max", int64_t(high)}}));
    };
    const Tensor few = draw(Highest(dtype) - 6, Highest(dtype));
    EXPECT_EQ(std::ranges::min(Values(few)), Highest(dtype) - 6);
    EXPECT_EQ(std::ranges::max(Values(few)), Highest(dtype));
    ExpectEvenRemainders(few, 7);
    ExpectUniform(draw(Lowest(dtype), Highest(dtype)), Lowest(dtype), Highest(dtype));
    // Over three quarters of the range, too few random bits would favour every third value.
    const Real quarter = (Highest(dtype) - Lowest(dtype) + 1) / 4;
    ExpectEvenRemainders(draw(Lowest(dtype), Highest(dtype) - quarter), 3);
  }
}

TEST_P(RandomFill, BoundsMayBeInputs) {
  const auto draw = [](const char* type, DType dtype, Real low, Real high) {
    const Tensors in = {Make({kInt64, {1}}, {kDraws}), Make({dtype, {}}, {low}),
                        Make({dtype, {1}}, {high})};
    Tensor draws = Apply(type, in, {{"input_as_shape", true}});
    EXPECT_EQ(draws.dtype(), dtype);
    return draws;
  };
  ExpectUniform(draw("UniformFill", kFloat64, 10, 12), 10, 12);
  ExpectUniform(draw("UniformIntFill", kInt32, -5000, 70000), -5000, 70000);
  EXPECT_EQ(draw("UniformIntFill", kInt32, 1, 0).shape(), Shape{0});
}

TEST_P(RandomFill, ASeedGivesOneTensorOnAnyThreadsAndDevice) {
  for (const std::string type : {"UniformFill", "UniformIntFill", "GaussianFill"}) {
    const Arguments shape = {{"shape", Ints{331, 521}}};
    const Tensor expected = Draw(type, shape, {.device = kCpu, .threads = 1, .seed = 7});
    Options here = options();
    here.threads = 3;
    here.seed = 7;
    const bool is_exact = type != "GaussianFill" || device().is_cpu();
    EXPECT_TRUE(Same(Draw(type, shape, here), expected, {.relative = is_exact ? 0 : 1e-6})) << type;
  }
}

TEST_P(RandomFill, NeighboursOperatorsRunsAndSeedsAreUncorrelated) {
  Net net;
  for (const char* name : {"A", "B"})
    net.Add("GaussianFill", {}, {name}, {{"shape", Ints{kDraws}}});
  std::vector<Reals> draws;
  for (const uint64_t seed : {0, 1}) {
    Options seeded = options();
    seeded.seed = seed;
    Runner runner(net, seeded);
    for (int run = 0; run < 2; ++run) {
      Workspace workspace;
      runner.Run(workspace);
      for (const char* name : {"A", "B"}) draws.push_back(Values(workspace.Fetch(name)));
    }
  }
  for (size_t other = 0; other < draws.size(); ++other) {
    for (int lag = other == 0 ? 1 : 0; lag < 3; ++lag) {
      const Real product =
          std::inner_product(draws[0].begin() + lag, draws[0].end(), draws[other].begin(), 0.0L);
      EXPECT_LT(std::abs(product), 5 * std::sqrt(kDraws)) << other << " at lag " << lag;
    }
  }
}

}  // namespace
}  // namespace doppio::test
