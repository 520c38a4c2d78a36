// Losses, optimizers, and Caffe2's gradient operators.

#include <cmath>
#include <random>

#include "doppio/runtime/gradients.h"
#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

constexpr Tolerance kClose = {.relative = 1e-5, .absolute = 1e-6};

Tensor Labels(const Reals& values) { return Make({kInt32, {std::ssize(values)}}, values); }

class TrainingTest : public OperatorTest {};

// Its inputs, as letters: a digit for a forward input, Y for the output, G for its gradient.
struct NamedGradient {
  std::string forward;
  std::string inputs;
  std::vector<Shape> shapes = {{2, 5}};
  Arguments arguments{};
};

TEST_P(TrainingTest, Caffe2sGradientOperatorsAgreeWithDifferentiation) {
  const Shape image = {1, 4, 3, 2};
  const std::vector<NamedGradient> cases = {
      {"Abs", "0G"},
      {"Gelu", "G0"},
      {"Swish", "0YG"},
      {"LeakyRelu", "YG"},
      {"LeakyRelu", "YG", {{9}}, {{"alpha", 0.0}}},
      {"Elu", "YG", {{9}}, {{"alpha", 1.5}}},
      {"Selu", "YG"},
      {"ReluN", "YG", {{19}}, {{"n", 2.0}}},
      {"HardSigmoid", "YG"},
      {"ThresholdedRelu", "YG"},
      {"Reciprocal", "YG"},
      {"Cbrt", "GY"},
      {"Erf", "0G"},
      {"ElementwiseLinear", "G01", {{2, 3}, {3}, {3}}},
      {"WeightedSum", "G01", {{5}, {1}}},
      {"Softplus", "YG"},
      {"Clip", "YG", {{19}}, {{"min", -1}, {"max", 0.5}}},
      {"PRelu", "YG01", {image, {4}}},
      {"Div", "G01Y", {image, {4}}, {{"broadcast", 1}, {"axis", 1}}},
      {"Max", "YG01", {image, {2}}},
      {"Mean", "G", {image, image}},
      {"ReduceMax", "G0Y", {image}, {{"axes", Ints{1}}}},
      {"ReduceBackMean", "G0"},
      {"Slice", "0G", {image}, {{"starts", Ints{0, 1}}, {"ends", Ints{1, 3}}}},
      {"Tile", "G", {image}, {{"tiles", 2}, {"axis", 2}}},
      {"PadImage", "G", {image}, {{"pad", 1}, {"mode", "reflect"}}},
      {"ResizeNearest", "G0", {image}, {{"height_scale", 0.5}, {"width_scale", 2.0}}},
      {"InstanceNorm", "012G", {image, {4}, {4}}},
      {"SquaredL2Distance", "01G", {image, image}}};
  for (const auto& [forward, letters, shapes, arguments] : cases) {
    SCOPED_TRACE(forward);
    Net net;
    Operator& op = net.Add(forward, {}, {"Y"}, arguments);
    Workspace workspace;
    Tensors xs;
    for (const Shape& shape : shapes) {
      op.inputs.push_back(StrCat(xs.size()));
      workspace.Feed(op.inputs.back(), xs.emplace_back(RandomTensor(shape)));
    }
    workspace.Feed("G", RandomTensor(Apply(forward, xs, arguments).shape()));
    const Gradients expected = AddGradients(net, "Y", {.loss_gradient = "G"});
    Runner(net, options()).Run(workspace);
    Tensors inputs;
    for (const char letter : letters) inputs.push_back(workspace.Fetch(std::string(1, letter)));
    const Tensors actual = RunAll(forward + "Gradient", inputs, xs.size(), arguments);
    for (const auto& [input, gradient] : expected) {
      EXPECT_TRUE(Same(actual[std::stoi(input)], workspace.Fetch(gradient.values), kClose));
    }
  }
}

// Finite differences check float64, which takes other paths through these.
TEST_P(TrainingTest, Float32KernelsHaveTheGradientsOfFloat64) {
  Net net;
  net.Add("LayerNorm", {"x"}, {"q"}, {{"axis", 2}});
  net.Add("Attention", {"q", "x", "x"}, {"y"}, {{"causal", true}});
  net.Add("Gelu", {"y"}, {"y"});
  net.Add("Softmax", {"y"}, {"y"});
  AddGradients(net, "y", {.loss_gradient = "dy"});
  const NamedTensors feeds = {{"x", RandomTensor({2, 5, 8})}, {"dy", RandomTensor({2, 5, 8})}};
  const auto gradient_in = [&](DType dtype) {
    Workspace workspace;
    for (const auto& [name, tensor] : feeds) workspace.Feed(name, tensor.Cast(dtype));
    Runner(net, options()).Run(workspace);
    return workspace.Fetch("x_grad").Cast(kFloat32);
  };
  EXPECT_TRUE(Same(gradient_in(kFloat32), gradient_in(kFloat64), {1e-4, 1e-5}));
}

TEST_P(TrainingTest, LossesHoldAtLargeLogits) {
  const Tensor logits = Make({2, 2}, {1000, 0, 0, std::log(3.0L)});
  const Tensors results = RunAll("SoftmaxWithLoss", {logits, Labels({1, 1})}, 2);
  EXPECT_TRUE(Same(results[0], Make({2, 2}, {1, 0, 0.25, 0.75}), kClose));
  EXPECT_TRUE(Same(results[1], Make(Shape{}, {(1000 - std::log(0.75L)) / 2}), kClose));
  EXPECT_TRUE(Same(RunAll("SoftmaxWithLoss", {logits, Labels({1, 1}), Make({2}, {0, 0})}, 2)[1],
                   Make(Shape{}, {0})));
  EXPECT_TRUE(Same(Apply("SigmoidCrossEntropyWithLogits",
                         {Make({3, 1}, {1000, -1000, 20}), Make({3, 1}, {0, 0, 1})}),
                   Make({3}, {1000, 0, std::exp(-20.0L)}), {.relative = 1e-5}));
  EXPECT_TRUE(Same(Apply("LabelCrossEntropy", {results[0], Labels({1, 0})}),
                   Make({2}, {-std::log(1e-20L), std::log(4.0L)}), kClose));
  for (const char* type : {"LabelCrossEntropy", "Accuracy"}) {
    EXPECT_ERROR(Apply(type, {logits, Labels({0, 2})}), type, "out of range");
  }
}

TEST_P(TrainingTest, AccuracyPrefersTheFirstOfEqualScores) {
  const Tensors inputs = {Make({4, 2}, {1, 1, 1, 1, 0, 5, kNaN, 0}), Labels({0, 1, 1, 0})};
  EXPECT_TRUE(Same(Apply("Accuracy", inputs), Make(Shape{}, {0.5})));
  EXPECT_TRUE(Same(Apply("Accuracy", inputs, {{"top_k", 2}}), Make(Shape{}, {0.75})));
}

TEST_P(TrainingTest, LearningRateFollowsItsPolicy) {
  const std::vector<std::pair<Arguments, Real>> cases = {
      {{{"policy", "fixed"}}, 1},
      {{{"policy", "step"}, {"stepsize", 4}, {"gamma", 0.5}}, 0.25},
      {{{"policy", "exp"}, {"gamma", 0.5}}, 1.0L / 1024},
      {{{"policy", "inv"}, {"gamma", 0.3}, {"power", 0.5}}, 0.5},
      {{{"policy", "poly"}, {"max_iter", 20}, {"power", 2.0}}, 0.25},
      {{{"policy", "poly"}, {"max_iter", 5}, {"power", 0.5}}, 0},
      {{{"policy", "linearWarmup"}, {"num_iter", 40}}, 0.25},
      {{{"policy", "constantWarmup"}, {"num_iter", 10}}, 1},
      {{{"policy", "cosine"}, {"period", 4}, {"lr_shrink", 0.5}}, 0.075}};
  for (auto [arguments, factor] : cases) {
    arguments["base_lr"] = -2.0;
    EXPECT_TRUE(Same(Apply("LearningRate", {Make({kInt64, {1}}, {10})}, arguments),
                     Make(Shape{}, {-2 * factor}), kClose))
        << arguments["policy"];
  }
}

TEST_P(TrainingTest, DenseUpdatesFollowTheirFormulas) {
  const auto one = [](Real value) { return Make({1}, {value}); };
  const auto expect = [&](const Tensors& actual, const Reals& expected) {
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(Same(actual[i], one(expected[i]), kClose));
  };
  const Tensors momentum = {one(2), one(4), one(0.5), one(10)};
  expect(RunAll("MomentumSGDUpdate", momentum, 3, {{"momentum", 0.5}}), {3, 3, 7});
  expect(RunAll("MomentumSGDUpdate", momentum, 3, {{"momentum", 0.5}, {"nesterov", 1}}),
         {2.5, 3, 7.5});
  expect(RunAll("Adagrad", {one(1), one(9), one(4), one(-1)}, 2, {{"epsilon", 3.0}}), {0.5, 25});
  // The first step has the size of the rate.
  expect(RunAll("Adam", {one(1), one(0), one(0), one(8), one(-0.25), Make({kInt64, {1}}, {0})}, 3,
                {{"beta1", 0.5}, {"beta2", 0.75}, {"epsilon", 0.0}}),
         {0.75, 4, 16});
}

DOPPIO_TEST_ON(Devices(), TrainingTest);

class RowUpdatesTest : public OperatorTest {
 protected:
  template <class T>
  static void Check(int64_t rows, int64_t columns, int64_t count) {
    std::mt19937 generator;
    const Tensor indices = Generate({kInt64, {count}}, [&](int64_t) { return generator() % rows; });
    const Tensor table = RandomTensor({rows, columns}, DTypeOf<T>(), 0, 4);
    const Tensor values = RandomTensor({count, columns}, DTypeOf<T>());
    const Tensor half = Make({1}, {0.5});
    // One term after another, on a copy of the table.
    const auto updated = [&](const Tensor& start,
                             const std::function<void(T&, T, int64_t)>& update) {
      Tensor result = start.Clone();
      for (int64_t i = 0; i < count * columns; ++i) {
        const int64_t at = indices.data<int64_t>()[i / columns] * columns + i % columns;
        update(result.data<T>()[at], values.data<T>()[i], at);
      }
      return result;
    };

    const Tensor assigned = updated(table, [](T& x, T value, int64_t) { x = value; });
    EXPECT_TRUE(Same(Apply("ScatterAssign", {table, indices, values}), assigned));
    EXPECT_TRUE(Same(ApplyInPlace("ScatterAssign", {table, indices, values}, 0), assigned));
    EXPECT_TRUE(Same(ApplyInPlace("ScatterWeightedSum", {table, half, indices, values, half}, 0),
                     updated(updated(table, [](T& x, T, int64_t) { x /= 2; }),
                             [](T& x, T value, int64_t) { x += value / 2; })));
    const Tensor sums = table.Clone();
    const Tensor weights = updated(table, [&](T& x, T g, int64_t at) {
      x += T{0.5} / (std::sqrt(sums.data<T>()[at] += g * g) + 1) * g;
    });
    const Tensors actual =
        RunAll("SparseAdagrad", {table, table, indices, values, half}, 2, {{"epsilon", 1.0}});
    EXPECT_TRUE(Same(actual[0], weights));
    EXPECT_TRUE(Same(actual[1], sums));

    const Tensor velocity = table.Clone();
    std::vector<T> steps;
    const Tensor moved = updated(table, [&](T& x, T g, int64_t at) {
      const T kept = velocity.data<T>()[at] / 4;
      x -= steps.emplace_back(T{1.25} * (velocity.data<T>()[at] = g / 2 + kept) - kept);
    });
    const Tensors nesterov =
        RunAll("SparseMomentumSGDUpdate", {values, table, half, table, indices}, 3,
               {{"momentum", 0.25}, {"nesterov", 1}});
    EXPECT_TRUE(Same(nesterov[0], Tensor::From(values.shape(), steps)));
    EXPECT_TRUE(Same(nesterov[1], velocity));
    EXPECT_TRUE(Same(nesterov[2], moved));

    // At these betas, the first step needs no correction.
    const Tensors averages = {table.Clone(), table.Clone()};
    const Tensor adapted = updated(table, [&](T& x, T g, int64_t at) {
      T& mean = averages[0].data<T>()[at];
      T& square = averages[1].data<T>()[at];
      mean = mean / 2 + g / 2;
      square = square * T{0.75} + g * g / 4;
      x += mean / 2 / (std::sqrt(square) + 1);
    });
    const Tensors adam =
        RunAll("SparseAdam", {table, table, table, indices, values, half, Labels({0})}, 3,
               {{"beta1", 0.5}, {"beta2", 0.75}, {"epsilon", 1.0}});
    EXPECT_TRUE(Same(adam[0], adapted));
    EXPECT_TRUE(Same(adam[2], averages[1]));
  }
};

TEST_P(RowUpdatesTest, RepeatedRowsAreUpdatedInOrder) {
  Check<float>(5, kOddSize, 120);
  Check<float>(700, 1, 9000);
  Check<double>(16, 19, 7);
  Check<float>(3, 2, 0);
}

TEST_P(RowUpdatesTest, AnIndexOutOfRangeIsAnError) {
  for (const Real index : {-1, 2}) {
    EXPECT_ERROR(Apply("ScatterAssign", {Make({2}, {0, 0}), Labels({index}), Make({1}, {1})}),
                 "ScatterAssign", "out of the range 0 to 1");
  }
}

DOPPIO_TEST_ON(DevicesAndInstructionSets(), RowUpdatesTest);

}  // namespace
}  // namespace doppio::test
