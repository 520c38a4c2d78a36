// Convolutions, matrix products and pooling, held to plain loops at odd sizes.

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/plain_layers.h"

namespace doppio::test {
namespace {

// a [batch, M, K] times b [batch or 1, K, N].
Tensor Multiplied(const Tensor& a, const Tensor& b) {
  const Shape shape = {a.shape()[0], a.shape()[1], b.shape()[2]};
  const int64_t depth = a.shape()[2];
  const auto* left = a.data<double>();
  return Generate({kFloat64, shape}, [&](int64_t i) {
    const int64_t row = i / shape[2];
    const double* right = b.data<double>() + row / shape[1] % b.shape()[0] * depth * shape[2];
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += left[row * depth + k] * right[k * shape[2] + i % shape[2]];
    return sum;
  });
}

class LayersTest : public OperatorTest {
 protected:
  // Runs in float32 on one thread and on three, then in the other floats. The operands make direct
  // sums exact, so the tolerances are for Winograd's method, division and the result's rounding.
  static void Expect(const Net& net, const NamedTensors& inputs, const Tensor& expected) {
    double largest = 0;
    for (const double y : expected.ToVector<double>()) largest = std::fmax(largest, std::abs(y));
    for (const auto& [dtype, threads, error] : {std::tuple{kFloat32, 1, 5e-6},
                                                {kFloat32, 3, 5e-6},
                                                {kFloat64, 1, 1e-15},
                                                {kFloat16, 1, 2e-3}}) {
      Workspace workspace;
      for (const auto& [name, tensor] : inputs) workspace.Feed(name, tensor.Cast(dtype));
      Options with_threads = options();
      with_threads.threads = threads;
      Runner(net, with_threads).Run(workspace);
      EXPECT_EQ(
          Difference(workspace.Fetch("Y"), expected.Cast(dtype), {.absolute = error * largest}), "")
          << net.operators[0].type << " of " << inputs.at("X0").spec() << " in " << dtype;
    }
  }

  static void Expect(const std::string& type, const Tensors& inputs, const Arguments& arguments,
                     const Tensor& expected) {
    Net net = {.external_outputs = {"Y"}};
    Operator& op = net.Add(type, {}, {"Y"}, arguments);
    NamedTensors named;
    for (const Tensor& input : inputs)
      named[op.inputs.emplace_back(StrCat("X", named.size()))] = input;
    Expect(net, named, expected);
  }

  static void ExpectInBothOrders(const std::string& type, Tensors inputs, Arguments arguments,
                                 const Tensor& expected) {
    arguments["order"] = std::string("NHWC");
    Expect(type, inputs, arguments, expected);
    arguments["order"] = std::string("NCHW");
    for (Tensor& input : inputs) input = input.rank() > 1 ? ChannelsFirst(input) : input;
    Expect(type, inputs, arguments, ChannelsFirst(expected));
  }
};

const Layer kConvolutions[] = {
    {{2, 5, 7, 19}, {71, 1, 1, 19}},
    {{1, 17, 19, 5}, {37, 1, 1, 5}, {}, {2, 1}},
    {{1, 15, 14, 3}, {24, 7, 7, 3}, {3, 3, 3, 3}, {2, 2}},
    {{1, 6, 7, 67}, {7, 3, 3, 67}, {0, 1, 2, 0}, {2, 1}},  // Summed in two chunks.
    // Winograd's method: with few tiles, with several blocks of them, and in two chunks.
    {{1, 6, 5, 40}, {81, 3, 3, 40}, {1, 1, 1, 1}},
    {{2, 21, 22, 17}, {19, 3, 3, 17}, {2, 0, 1, 3}},
    {{1, 11, 9, 131}, {70, 3, 3, 131}},
    {{2, 9, 8, 12}, {15, 2, 3, 4}, {1, 2, 0, 1}, {}, {3, 2}, 3},
    {{2, 9, 13, 83}, {83, 3, 3, 1}, {1, 1, 1, 1}, {}, {}, 83},
    {{1, 9, 23, 21}, {21, 5, 2, 1}, {6, 0, 2, 3}, {2, 2}, {1, 2}, 21},
    {{1, 5, 5, 6}, {12, 3, 3, 1}, {}, {}, {}, 6},
    {{3, 29, 7}, {9, 4, 7}, {3, 0}, {3}},
    {{2, 4, 5, 6, 3}, {17, 2, 3, 3, 3}, {1, 0, 1, 0, 1, 1}, {2, 1, 1}},
    {{0, 5, 5, 3}, {4, 3, 3, 3}},
};

TEST_P(LayersTest, Conv) {
  for (const Layer& layer : kConvolutions) {
    const Tensors in = {Draw(layer.x), Draw(layer.w), Draw({layer.w[0]})};
    Arguments arguments = layer.arguments();
    arguments["group"] = layer.group;
    ExpectInBothOrders("Conv", in, arguments, Convolved(layer, in, false));
  }
}

// The input and the result are parts of wider tensors.
TEST_P(LayersTest, ConvWithAResidualAndAClampBetweenConcats) {
  for (const Layer& layer : kConvolutions) {
    const Tensors in = {Draw(layer.x), Draw(layer.w), Draw({layer.w[0]})};
    const Tensor plain = Convolved(layer, in, false);
    const Tensor residual = Draw(plain.shape());
    Arguments arguments = layer.arguments();
    arguments.insert({{"group", layer.group}, {"order", std::string("NHWC")}});
    Net net = {.external_outputs = {"Y", "wide"}};
    net.Add("Negative", {"X0"}, {"negative"});
    net.Add("Negative", {"negative"}, {"X"});
    net.Add("Concat", {"negative", "X"}, {"wide", "sizes"}, {{"axis", -1}});
    net.Add("Conv", {"X", "W", "B"}, {"conv"}, arguments);
    net.Add("Add", {"conv", "R"}, {"sum"});
    net.Add("Clip", {"sum"}, {"clamped"}, {{"min", 0.0F}, {"max", 30.0F}});
    net.Add("Concat", {"R", "clamped", "R"}, {"Y", "sizes"}, {{"axis", -1}});
    Shape shape = plain.shape();
    shape.back() *= 3;
    const Tensor expected = Generate({kFloat64, shape}, [&](int64_t i) {
      const int64_t at = i / shape.back() * layer.w[0] + i % layer.w[0];
      const double r = residual.data<double>()[at];
      return i / layer.w[0] % 3 != 1 ? r : std::clamp(plain.data<double>()[at] + r, 0.0, 30.0);
    });
    Expect(net, {{"X0", in[0]}, {"W", in[1]}, {"B", in[2]}, {"R", residual}}, expected);
  }
}

TEST_P(LayersTest, ConvTranspose) {
  for (const Layer& layer : std::vector<Layer>{
           {{2, 5, 6, 19}, {19, 4, 4, 35}, {1, 1, 1, 1}, {2, 2}},
           {{1, 4, 3, 6}, {6, 2, 3, 5}, {0, 2, 1, 0}, {3, 1}, {}, 2},  // Some outputs meet no tap.
           {{1, 5, 5, 4}, {4, 3, 3, 1}, {}, {2, 2}, {2, 3}, 4},
           {{2, 9, 5}, {5, 5, 3}, {4, 3}, {2}},
           {{1, 2, 3, 4, 3}, {3, 2, 2, 3, 9}, {}, {2, 1, 2}},
           {{0, 2, 2, 3}, {3, 2, 2, 4}}}) {
    const Tensors in = {Draw(layer.x), Draw(layer.w), Draw({layer.w.back() * layer.group})};
    Arguments arguments = layer.arguments();
    arguments["group"] = layer.group;
    ExpectInBothOrders("ConvTranspose", in, arguments, Convolved(layer, in, true));
  }
}

TEST_P(LayersTest, Pooling) {
  for (const Layer& layer : std::vector<Layer>{{{2, 13, 21, 83}, {3, 3}, {1, 1, 1, 1}, {2, 2}},
                                               {{1, 7, 12, 3}, {2, 3}, {1, 0, 0, 2}, {}, {2, 1}},
                                               {{2, 5, 6, 19}, {5, 6}},
                                               {{2, 31, 9}, {4}, {3, 1}, {3}},
                                               {{1, 4, 5, 6, 17}, {2, 3, 2}, {1, 1, 0, 0, 2, 1}},
                                               {{0, 4, 4, 3}, {2, 2}}}) {
    Tensor x = Draw(layer.x);
    if (x.size() > 0) x.data<double>()[x.size() / 2] = NAN;
    Arguments arguments = layer.arguments();
    arguments["kernels"] = layer.w;
    ExpectInBothOrders("MaxPool", {x}, arguments, Pooled(layer, x, false, false));
    for (const bool counts_padding : {false, true}) {
      arguments["count_include_pad"] = counts_padding;
      ExpectInBothOrders("AveragePool", {x}, arguments, Pooled(layer, x, true, counts_padding));
    }
  }
}

TEST_P(LayersTest, MatrixProducts) {
  for (const auto& [m, k, n] : {std::tuple<int64_t, int64_t, int64_t>{1, 531, 67},
                                {13, 7, 1},
                                {251, 18, 35},
                                {9, 1, 130},
                                {0, 3, 4},
                                {3, 0, 4}}) {
    const Tensor a = Draw({3, m, k});
    for (const Tensor& b : {Draw({3, k, n}), Draw({1, k, n})}) {
      const Tensor y = Multiplied(a, b);
      Expect("BatchMatMul", {a, b}, {}, y);
      Expect("BatchMatMul", {ChannelsFirst(a), ChannelsFirst(b)}, {{"trans_a", 1}, {"trans_b", 1}},
             y);
      if (b.shape()[0] > 1) continue;
      const Tensor matrix = Reshaped(b, {k, n});
      Expect("BatchMatMul", {a, matrix}, {}, y);
      Expect("MatMul", {a, matrix}, {{"axis_a", 2}}, Reshaped(y, {3 * m, n}));
      Expect("FCTransposed", {a, matrix}, {{"axis", 2}}, y);
      Expect("FC", {a, ChannelsFirst(b)}, {{"axis", 2}, {"axis_w", 2}}, y);
    }
  }
}

TEST_P(LayersTest, FCWithAMatrixThatChanges) {
  for (const auto& [m, k, n] :
       {std::tuple<int64_t, int64_t, int64_t>{13, 531, 67}, {251, 18, 35}}) {
    const Tensor x = Draw({1, m, k}), w = Draw({1, k, n}), bias = Draw({n}),
                 residual = Draw({m, n});
    const Tensor product = Multiplied(x, w);
    Net net = {.external_outputs = {"Y"}};
    net.Add("Negative", {"W"}, {"W"});
    net.Add("FC", {"X0", "W", "B"}, {"fc"}, {{"axis_w", 2}});
    net.Add("Add", {"fc", "R"}, {"sum"});
    net.Add("Relu", {"sum"}, {"Y"});
    Expect(net,
           {{"X0", Reshaped(x, {m, k})}, {"W", ChannelsFirst(w)}, {"B", bias}, {"R", residual}},
           Generate(residual.spec(), [&](int64_t i) {
             return std::max(bias.data<double>()[i % bias.size()] + residual.data<double>()[i] -
                                 product.data<double>()[i],
                             0.0);
           }));
  }
}

TEST_P(LayersTest, AFusedReluPassesNanOn) {
  const Tensor y = Apply("ConvRelu", {Make({1, 1, 3}, {-1, kNaN, 2}), Make({1, 1, 1}, {3})});
  EXPECT_TRUE(Same(y, Make({1, 1, 3}, {0, kNaN, 6}), {}));
}

TEST_P(LayersTest, LegacyPadding) {
  const Tensor x = Make({1, 1, 6}, {1, 2, 3, 4, 5, 6});
  for (const auto& [mode, means] :
       {std::pair{1, Reals{2, 4}}, {2, Reals{2, 4, 5.5}}, {3, Reals{2, 4, 5.5}}}) {
    EXPECT_EQ(
        Values(Apply("AveragePool", {x}, {{"kernel", 3}, {"stride", 2}, {"legacy_pad", mode}})),
        means);
  }
}

TEST_P(LayersTest, ChannelScales) {
  const Tensor x = Make({1, 2, 2}, {1, 2, 3, 4});
  const Tensor scale = Make({2}, {2, 3});
  const Tensor bias = Make({2}, {10, 20});
  EXPECT_EQ(Values(Apply("AffineChannel", {x, scale, bias}, {{"order", std::string("NHWC")}})),
            (Reals{12, 26, 16, 32}));
  EXPECT_EQ(Values(Apply("SpatialBN", {x, scale, bias, Make({2}, {1, 2}), Make({2}, {3, 15})},
                         {{"is_test", 1}, {"epsilon", 1.0F}})),
            (Reals{10, 11, 20.75, 21.5}));
}

TEST_P(LayersTest, Refusals) {
  const Tensor x = Draw({1, 4, 5, 5});
  const Tensor w = Draw({6, 4, 3, 3});
  EXPECT_ERROR(Apply("Conv", {x, Draw({6, 3, 3, 3})}), "4 channels", "`order`");
  EXPECT_ERROR(Apply("Conv", {x, w, Draw({5})}), "bias", "6 output channels");
  EXPECT_ERROR(Apply("Conv", {x, w.Cast(kFloat32)}), "Cast");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"kernel", 2}}), "[2,2]", "[3,3]");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"group", 0}}), "`group`");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"stride", 0}}), "positive");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"pad", -1}}), "`pad`");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"pads", Ints{1, 1}}}), "4 values");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"dilation", 3}}), "spans 7");
  EXPECT_ERROR(Apply("Conv", {x, w}, {{"legacy_pad", 2}, {"pad", 1}}), "`legacy_pad`");
  EXPECT_ERROR(Apply("ConvTranspose", {x, Draw({4, 1, 1, 1})}, {{"pad", 3}}), "no output");
  EXPECT_ERROR(Apply("MaxPool", {x}), "`kernel`");
  EXPECT_ERROR(Apply("MaxPool", {Draw({4, 4})}, {{"kernel", 2}}), "spatial dimensions");
  EXPECT_ERROR(Apply("AveragePool", {x}, {{"kernel", 2}, {"pad", 2}}), "smaller");
  EXPECT_ERROR(Apply("FC", {x, w}), "100 and 36");
  EXPECT_ERROR(Apply("BatchMatMul", {Draw({2, 3, 3}), Draw({3, 3, 3})}), "[2]", "[3]");
  EXPECT_ERROR(Apply("AffineChannel", {x, Draw({5}), Draw({4})}), "4 channels");
}

DOPPIO_TEST_ON(DevicesAndInstructionSets(), LayersTest);

}  // namespace
}  // namespace doppio::test
