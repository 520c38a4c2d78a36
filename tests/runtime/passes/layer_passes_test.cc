// What the compiler does around layers, and what becomes of their weights.

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/runtime/predictor.h"
#include "doppio/runtime/testing.h"
#include "doppio/tests/support/heap.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kChannels = 24;
const Arguments kChannelsLast = {{"order", std::string("NHWC")}};

Operator Conv(const std::string& x, const std::string& w, const std::string& y) {
  Operator op = {"Conv", {x, w}, {y}, kChannelsLast};
  op.arguments["pad"] = 1;
  return op;
}

Operator Norm(const std::string& x, const std::string& y) {
  Operator op = {"SpatialBN", {x, "scale", "bias", "mean", "var"}, {y}, kChannelsLast};
  op.arguments["is_test"] = 1;
  return op;
}

NamedTensors Weights(int64_t channels = kChannels) {
  return {{"W", RandomTensor({channels, 3, 3, channels})},
          {"V", RandomTensor({channels, 3, 3, channels})},
          {"depthwise", RandomTensor({channels, 3, 3, 1})},
          {"points", RandomTensor({channels, 1, 1, channels})},
          {"matrix", RandomTensor({channels, channels})},
          {"scale", RandomTensor({channels})},
          {"bias", RandomTensor({channels})},
          {"mean", RandomTensor({channels})},
          {"var", Full({channels}, 50)}};
}

Workspace Holding(const NamedTensors& tensors, Device device) {
  Workspace workspace;
  for (const auto& [name, tensor] : tensors) workspace.Feed(name, tensor.To(device).Clone());
  return workspace;
}

class LayerPasses : public NetTest {
 protected:
  // Y must be that of the operators run one by one, but for rounding.
  void ExpectResult(const std::vector<Operator>& operators, const Tensor& x,
                    const Tensor& y) const {
    Workspace plain = Holding(weights, kCpu);
    plain.Feed("X", x);
    Runner(MakeNet(operators, {"Y"}), {.optimize = false}).Run(plain);
    float largest = 0;
    for (const float value : plain.Fetch("Y").ToVector<float>())
      largest = std::max(largest, std::abs(value));
    EXPECT_EQ(Difference(y.To(kCpu), plain.Fetch("Y"), {.absolute = 1e-5 * largest}), "")
        << x.spec();
  }

  // Checks the result, and returns the names of the steps.
  Strings Steps(const std::vector<Operator>& operators) {
    const Tensor x = RandomTensor({2, 9, 7, kChannels});
    workspace = Holding(weights, device());
    workspace.Feed("X", x.To(device()));
    Runner runner = Load(operators, {"Y"});
    explanation = runner.Explain(workspace);
    Strings names;
    for (const StepTime& step : runner.Profile(workspace)) names.push_back(step.name);
    ExpectResult(operators, x, workspace.Fetch("Y"));
    return names;
  }

  const NamedTensors weights = Weights();
  std::string explanation;
};

TEST_P(LayerPasses, FoldChannelScalesIntoTheWeights) {
  EXPECT_THAT(Steps({Conv("X", "W", "Y"),
                     Norm("Y", "Y"),
                     {"Mul", {"Y", "scale"}, {"Y"}},
                     {"Sub", {"Y", "mean"}, {"Y"}},
                     {"AffineChannel", {"Y", "bias", "mean"}, {"Y"}, kChannelsLast}}),
              ElementsAre("Conv+SpatialBN+Mul+Sub+AffineChannel"));
  EXPECT_THAT(explanation, HasSubstr("folded, with other rounding, into the weights of"));
}

TEST_P(LayerPasses, MoveAResidualAndAReluIntoTheKernel) {
  EXPECT_THAT(Steps({Conv("X", "W", "A"),
                     Conv("X", "V", "B"),
                     Norm("B", "B"),
                     {"Sum", {"A", "B"}, {"Y"}},
                     {"Relu", {"Y"}, {"Y"}}}),
              ElementsAre("Conv", "Conv+SpatialBN+Sum+Relu"));
  EXPECT_THAT(explanation, HasSubstr("moved into the kernel of"));
}

TEST_P(LayerPasses, NeverOverwriteAResidualThatIsAlsoTheInput) {
  EXPECT_THAT(Steps({{"Relu", {"X"}, {"A"}},
                     Conv("A", "W", "B"),
                     {"Add", {"A", "B"}, {"B"}},
                     {"Abs", {"B"}, {"Y"}}}),
              testing::Contains(testing::StartsWith("Conv+Add")));
}

TEST_P(LayerPasses, FoldNothingPastARelu) {
  EXPECT_THAT(Steps({Conv("X", "W", "Y"), {"Relu", {"Y"}, {"Y"}}, Norm("Y", "Y")}),
              ElementsAre("Conv+Relu+SpatialBN"));
}

TEST_P(LayerPasses, AShortcutSeesTheValueFromBeforeTheNorm) {
  EXPECT_THAT(Steps({Conv("X", "W", "A"), Norm("A", "B"), {"Add", {"A", "B"}, {"Y"}}}),
              ElementsAre("Conv+SpatialBN+Add"));
}

TEST_P(LayerPasses, AnyPointwiseProgramJoinsTheLayerBeforeIt) {
  Operator depthwise = Conv("X", "depthwise", "A");
  depthwise.arguments["group"] = kChannels;
  for (const Operator& layer :
       {Conv("X", "W", "A"), depthwise, Operator{"Conv", {"X", "points"}, {"A"}, kChannelsLast},
        Operator{"BatchMatMul", {"X", "matrix"}, {"A"}}}) {
    EXPECT_EQ(Steps({layer,
                     {"Sigmoid", {"A"}, {"B"}},
                     {"Mul", {"A", "B"}, {"B"}},
                     {"Max", {"B", "X"}, {"Y"}}}),
              Strings{layer.type + "+Sigmoid+Mul+Max"});
  }
}

TEST_P(LayerPasses, FoldABiasIntoAProductWithAWeight) {
  EXPECT_THAT(Steps({{"BatchMatMul", {"X", "matrix"}, {"Y"}},
                     {"Add", {"Y", "bias"}, {"Y"}},
                     {"Add", {"Y", "X"}, {"Y"}}}),
              ElementsAre("BatchMatMul+Add+Add"));
}

TEST_P(LayerPasses, WriteStraightIntoAConcat) {
  Operator pool = {"MaxPool", {"X"}, {"B"}, kChannelsLast};
  pool.arguments.insert({{"kernel", 3}, {"pad", 1}});
  EXPECT_THAT(Steps({Conv("X", "W", "A"),
                     pool,
                     {"Concat", {"A", "B"}, {"both", "sizes"}, kChannelsLast},
                     Conv("A", "V", "C"),
                     {"Concat", {"both", "C"}, {"Y", "sizes"}, kChannelsLast}}),
              ElementsAre("Conv", "MaxPool", "Conv"));
  EXPECT_THAT(explanation, HasSubstr("write straight into its result"));
}

TEST_P(LayerPasses, KeepOneLayoutBetweenLayers) {
  const Operator first = {"Conv", {"X", "W"}, {"A"}, {{"pad", 1}}};
  const Operator second = {"Conv", {"C", "V"}, {"D"}, {{"pad", 1}}};
  workspace.Feed({{"X", RandomTensor({2, 8, 5, 5})},
                  {"W", RandomTensor({8, 8, 3, 3})},
                  {"V", RandomTensor({8, 16, 3, 3})}});
  Runner runner = Load({first,
                        {"Tanh", {"A"}, {"B"}},
                        {"Concat", {"A", "B"}, {"C", "sizes"}},
                        second,
                        {"MaxPool", {"D"}, {"Y"}, {{"kernel", 2}}}},
                       {"Y"});
  Strings names;
  for (const StepTime& step : runner.Profile(workspace)) names.push_back(step.name);
  const Strings between(std::ranges::find(names, "Conv"), std::ranges::find(names, "MaxPool"));
  EXPECT_THAT(between, ElementsAre("Conv", "Tanh", "Conv"));
}

TEST_P(LayerPasses, PackOnceAndAgainAfterAFeed) {
  Tensor w = Full({2, 2}, 1);
  workspace.Feed({{"X", Full({1, 2}, 1)}, {"W", w}, {"scale", Vector({1, 2})}});
  Runner runner = Load({{"FC", {"X", "W"}, {"Y"}}, {"Mul", {"Y", "scale"}, {"Y"}}}, {"Y"});
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(2, 4));

  // A change that is not fed shows whether the filter is read again, even for another shape.
  w.data<float>()[0] = 5;
  workspace.Feed("X", Full({2, 2}, 1));
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(2, 4, 2, 4));

  workspace.Feed("W", w);
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(6, 4, 6, 4));
  workspace.Feed("scale", Vector({0, 1}));
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(0, 2, 0, 2));
}

TEST_P(LayerPasses, PackAgainWhatTheNetWrites) {
  workspace.Feed({{"X", Full({1, 2}, 1)}, {"W", Full({1, 2}, 1)}});
  Runner runner = Load({{"FC", {"X", "W"}, {"Y"}}, {"Add", {"W", "W"}, {"W"}}}, {"Y"});
  for (const float expected : {2.0F, 4.0F, 8.0F, 16.0F}) {
    runner.Run(workspace);
    EXPECT_THAT(Values("Y"), ElementsAre(expected));
  }
}

std::vector<Operator> Block() {
  return {Conv("X", "W", "A"),
          Norm("A", "A"),
          {"Relu", {"A"}, {"A"}},
          Conv("A", "V", "B"),
          Norm("B", "B"),
          {"Add", {"B", "X"}, {"B"}},
          {"BatchMatMul", {"B", "matrix"}, {"Y"}}};
}

TEST_P(LayerPasses, APredictorMeetsNewShapesAfterItDroppedItsFilters) {
  for (const Shape& first : {Shape{1, 1, 1, kChannels}, Shape{2, 12, 12, kChannels}}) {
    const Predictor predictor(Holding(weights, device()), MakeNet(Block(), {"Y"}), options());
    for (const Shape& shape : {first, Shape{3, 17, 9, kChannels}, Shape{1, 1, 1, kChannels},
                               Shape{0, 4, 4, kChannels}, Shape{1, 2, 1, kChannels}}) {
      const Tensor x = RandomTensor(shape);
      ExpectResult(Block(), x, predictor.Run({{"X", x}}).at("Y"));
    }
  }
}

TEST(LayerMemory, APredictorHoldsLittleMoreThanItsWeights) {
  if (HeapBytes() == 0) GTEST_SKIP() << "the heap cannot be measured";
  constexpr int64_t kWide = 768;
  const NamedTensors weights = Weights(kWide);
  int64_t bytes = 0;
  for (const auto& [name, tensor] : weights) bytes += static_cast<int64_t>(tensor.bytes());
  const int64_t before = HeapBytes();
  const Predictor predictor(Holding(weights, kCpu), MakeNet(Block(), {"Y"}), {.threads = 1});
  for (const int64_t side : {4, 3}) predictor.Run({{"X", RandomTensor({1, side, side, kWide})}});
  EXPECT_GT(HeapBytes() - before, bytes);
  EXPECT_LT(HeapBytes() - before, bytes * 13 / 10);
}

DOPPIO_TEST_ON((std::vector<Target>{{kCpu}, {kCuda}}), LayerPasses);

}  // namespace
}  // namespace doppio::test
