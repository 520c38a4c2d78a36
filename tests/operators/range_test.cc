// Nothing overflows on the way to a result that its dtype can hold.

#include <algorithm>
#include <cmath>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

class Range : public OperatorTest {};

Tensor HalvesNear(const Shape& shape, Real value) {
  return Generate({kFloat16, shape}, [=](int64_t i) { return value * (1 + i % 7 / 16.0L); });
}

TEST_P(Range, Float16IsRoundedOnceAtTheOutputs) {
  const Tensor large = HalvesNear({2, 3, 20, 20}, 40'000);
  const Tensor rows = HalvesNear({3, 50}, 250);
  const Tensor each = HalvesNear({3}, 1);
  const Tensor labels = Generate({kInt32, {70'000}}, [](int64_t) { return 0; });
  const struct {
    std::string type;
    Tensors inputs;
    Arguments arguments{};
    size_t outputs = 1;
  } cases[] = {
      {"ReduceMean", {large}},
      {"ReduceL2", {rows}},
      {"ReduceLogSumExp", {HalvesNear({200'000}, 1)}},
      {"ReduceProd", {Make({kFloat16, {4}}, {300, 300, 0.001, 0.001})}},
      {"ReduceBackMean", {large}},
      {"AveragedLoss", {HalvesNear({70'000}, 2)}},
      {"Mean", {large, large, large}},
      {"CumSum", {Make({kFloat16, {4}}, {6e4, 6e4, -6e4, -6e4})}, {{"axis", 0}}},
      {"Normalize", {rows}},
      {"InstanceNorm", {large, each, each}},
      {"LayerNorm", {large}},
      {"LRN", {HalvesNear({1, 5, 2, 2}, 700)}, {{"size", 3}, {"alpha", 1.0F}, {"beta", 0.5F}}},
      {"AveragePool", {large}, {{"global_pooling", 1}}},
      {"LengthsMean", {HalvesNear({4, 2}, 40'000), Make({kInt32, {1}}, {4})}},
      {"SoftmaxWithLoss", {HalvesNear({70'000, 3}, 9), labels}, {}, 2},
      {"DotProduct", {Make({kFloat16, {1, 2}}, {300, 300}), Make({kFloat16, {1, 2}}, {300, -299})}},
      {"Einsum", {rows, HalvesNear({3}, 1e-4)}, {{"equation", "ij,i->i"}}},
      {"Einsum", {rows, rows, HalvesNear({3}, 1e-4)}, {{"equation", "ij,kj,k->i"}}},
  };
  for (auto [type, inputs, arguments, outputs] : cases) {
    const Tensor actual = RunAll(type, inputs, outputs, arguments).back();
    for (Tensor& input : inputs) input = input.dtype() == kFloat16 ? input.Cast(kFloat32) : input;
    const Tensor wide = RunAll(type, inputs, outputs, arguments).back();
    EXPECT_TRUE(Same(actual, wide.Cast(kFloat16), {.relative = 0x1p-10, .absolute = 1e-5})) << type;
  }
}

TEST_P(Range, SumsOf8BitProductsAreExactAtAnyLength) {
  const Tensor x = Generate({kQUInt8, {1, 40'000}, {{1}, {0}}}, [](int64_t) { return 255; });
  const Tensor bias = Make({kQInt32, {1}, {{1}, {0}}}, {0});
  EXPECT_EQ(Values(Apply("Int8FC", {x, x, bias}, {{"Y_scale", 2.601e7F}, {"Y_zero_point", 0}})),
            Reals{100});
}

TEST_P(Range, ResizePlacesItsSamplesExactly) {
  for (const auto& [from, to] : {std::pair{14, 46}, {26, 22}, {3, 123}, {4099, 8191}}) {
    const Tensor x = Generate({kFloat32, {from}}, [](int64_t i) { return i; });
    const Arguments arguments = {
        {"sizes", Ints{to}}, {"coordinates", "asymmetric"}, {"rounding", "floor"}};
    EXPECT_TRUE(Same(Apply("Resize", {x}, arguments),
                     Generate({kFloat32, {to}}, [=](int64_t i) { return i * from / to; })));
  }
}

TEST_P(Range, AnInfinityReachesOnlyItsOwnWindows) {
  const Shape shape = {1, 64, 16, 16};
  const Tensor x = Generate({kFloat32, shape}, [](int64_t i) { return i == 0 ? kInf : 1; });
  const Tensor w = Generate({kFloat32, {64, 64, 3, 3}}, [](int64_t) { return 1; });
  const Reals y = Values(Apply("Conv", {x, w}, {{"kernel", 3}, {"pad", 1}}));
  EXPECT_EQ(std::ranges::count(y, kInf), 4 * 64);
  EXPECT_TRUE(std::ranges::none_of(y, [](Real value) { return std::isnan(value); }));
}

TEST_P(Range, AFoldedFactorMakesNoNaN) {
  for (const auto& [type, factor] : {std::pair<const char*, Real>{"Mul", -3e38}, {"Div", 0}}) {
    Net net = {.external_outputs = {"y"}};
    net.Add("MatMul", {"x", "w"}, {"product"});
    net.Add(type, {"product", "k"}, {"y"});
    Workspace workspace;
    workspace.Feed({{"x", Make({1, 2}, {0.125, 0.125})},
                    {"w", Make({2, 2}, {1, 2, 1, -3})},
                    {"k", Make({2}, {1, factor})}});
    Runner(net, options()).Run(workspace);
    EXPECT_TRUE(
        Same(workspace.Fetch("y"), Make({1, 2}, {0.25, factor == 0 ? -kInf : -factor / 8})));
  }
}

DOPPIO_TEST_ON(Devices(), Range);

}  // namespace
}  // namespace doppio::test
