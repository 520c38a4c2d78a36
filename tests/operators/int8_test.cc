#include <algorithm>
#include <cmath>
#include <random>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Tensor RandomIntegers(const TensorSpec& spec, int low, int high) {
  std::mt19937 random(spec.size());
  return Generate(spec, [&](int64_t) { return std::uniform_int_distribution(low, high)(random); });
}

Tensor RandomBytes(const Shape& shape, float scale = 0.5F, int32_t zero_point = 77) {
  return RandomIntegers({kQUInt8, shape, {{scale}, {zero_point}}}, 0, 255);
}

// A two-dimensional window over [N, H, W, C].
struct Geometry {
  Shape image;
  int64_t filters;
  Ints kernels;
  Ints strides = {1, 1};
  Ints pads = {0, 0, 0, 0};
  Ints dilations = {1, 1};
  int64_t group = 1;

  Shape Filter() const { return {filters, kernels[0], kernels[1], image[3] / group}; }

  Shape Output() const {
    const auto positions = [&](int d) {
      const int64_t extent = (kernels[d] - 1) * dilations[d] + 1;
      return (image[d + 1] + pads[d] + pads[d + 2] - extent) / strides[d] + 1;
    };
    return {image[0], positions(0), positions(1), filters};
  }

  Arguments With(Arguments arguments) const {
    arguments.insert({{"order", "NHWC"},
                      {"kernels", kernels},
                      {"strides", strides},
                      {"pads", pads},
                      {"dilations", dilations}});
    return arguments;
  }

  // For each tap of an output element that is not padding: the tap, and its pixel's first element.
  std::vector<std::pair<int64_t, int64_t>> Taps(int64_t position) const {
    const Shape at = detail::IndexAt(position, Output());
    std::vector<std::pair<int64_t, int64_t>> taps;
    for (int64_t tap = 0; tap < kernels[0] * kernels[1]; ++tap) {
      const int64_t y = at[1] * strides[0] + tap / kernels[1] * dilations[0] - pads[0];
      const int64_t x = at[2] * strides[1] + tap % kernels[1] * dilations[1] - pads[1];
      if (y >= 0 && y < image[1] && x >= 0 && x < image[2])
        taps.emplace_back(tap, ((at[0] * image[1] + y) * image[2] + x) * image[3]);
    }
    return taps;
  }
};

Real ToByte(float real, const Quantization& to, bool relu) {
  const Real steps = std::rint(real * (1 / to.scales[0]));
  return std::clamp<Real>(steps + to.zero_points[0], relu ? to.zero_points[0] : 0, 255);
}

Tensor PlainConv(const Geometry& g, const Tensors& in, const Quantization& to, bool relu) {
  const Reals x = Values(in[0]);
  const Reals w = Values(in[1]);
  const Reals b = Values(in[2]);
  const Quantization& xq = in[0].quantization();
  const Quantization& wq = in[1].quantization();
  const int64_t depth = g.Filter()[3];
  const bool has_float_bias = in[2].dtype() == kFloat32;
  return Generate({kQUInt8, g.Output(), to}, [&](int64_t position) {
    const int64_t o = position % g.filters;
    const int64_t slice = wq.axis < 0 ? 0 : o;
    auto sum = static_cast<int64_t>(has_float_bias ? 0 : b[o]);
    for (const auto& [tap, pixel] : g.Taps(position)) {
      const Real* inputs = x.data() + pixel + o / (g.filters / g.group) * depth;
      const Real* weights = w.data() + (o * g.kernels[0] * g.kernels[1] + tap) * depth;
      for (int64_t c = 0; c < depth; ++c) {
        sum += static_cast<int64_t>((inputs[c] - xq.zero_points[0]) *
                                    (weights[c] - wq.zero_points[slice]));
      }
    }
    const float real = static_cast<float>(sum) * (xq.scales[0] * wq.scales[slice]);
    return ToByte(has_float_bias ? real + static_cast<float>(b[o]) : real, to, relu);
  });
}

Arguments To(const Quantization& to) {
  return {{"Y_scale", to.scales[0]}, {"Y_zero_point", to.zero_points[0]}};
}

const Geometry kInt8Convolutions[] = {
    {{1, 1, 1, 1}, 2, {1, 1}},
    {{2, 5, 7, 3}, 17, {3, 3}, {2, 1}, {1, 2, 0, 1}},
    {{1, 4, 5, 8}, 115, {1, 1}},
    {{1, 7, 3, 6}, 33, {2, 2}, {1, 1}, {0, 0, 0, 0}, {3, 2}},
    {{1, 17, 15, 4}, 5, {1, 2}, {1, 1}, {0, 3, 0, 0}},
    {{1, 4, 4, 15}, 57, {3, 3}, {1, 1}, {1, 1, 1, 1}, {1, 1}, 3},
    {{1, 3, 3, 3}, 6, {2, 2}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 3},
    {{2, 5, 4, 83}, 83, {3, 3}, {2, 1}, {1, 1, 1, 1}, {1, 1}, 83},
    {{1, 3, 3, 16}, 16, {2, 2}, {1, 1}, {0, 0, 0, 0}, {1, 1}, 16},
    {{0, 3, 3, 4}, 5, {2, 2}},
    {{1, 3, 3, 0}, 5, {2, 2}},
};

class Int8Test : public OperatorTest {
 protected:
  // The output's scale is such that few results saturate.
  static void CheckConv(const Geometry& g, const Tensor& w, const Tensor& b, bool relu) {
    const Tensors inputs = {RandomBytes(g.image), w, b};
    const int64_t terms = w.size() / g.filters + 1;
    const Quantization to = {{std::sqrt(static_cast<float>(terms)) * 1.7F}, {101}};
    Arguments arguments = g.With(To(to));
    arguments["group"] = g.group;
    EXPECT_TRUE(Same(Apply(relu ? "Int8ConvRelu" : "Int8Conv", inputs, arguments),
                     PlainConv(g, inputs, to, relu)))
        << StrCat(g.image, " by ", g.Filter());
  }
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Int8Test);

TEST_P(Int8Test, ConvolvesWithUnsignedWeightsOfAnyZeroPoint) {
  for (const Geometry& g : kInt8Convolutions) {
    for (const int32_t zero_point : {0, 128, 201}) {
      CheckConv(g, RandomBytes(g.Filter(), 0.01F, zero_point),
                RandomIntegers({kQInt32, {g.filters}, {{0.005F}, {0}}}, -9000, 9000), false);
    }
  }
}

TEST_P(Int8Test, ConvolvesWithParametersForEachChannel) {
  for (const Geometry& g : kInt8Convolutions) {
    Quantization channels = {.axis = 0};
    for (int o = 0; o < g.filters; ++o) {
      channels.scales.push_back(0.004F * static_cast<float>(1 + o % 5));
      channels.zero_points.push_back(o % 3 * 20 - 20);
    }
    CheckConv(g, RandomIntegers({kQInt8, g.Filter(), channels}, -128, 127),
              RandomIntegers({kFloat32, {g.filters}}, -50, 50), true);
  }
}

// The bias cancels all but the last bits of the sum, so that an error of one would show.
TEST_P(Int8Test, SumsTheLargestProductsExactly) {
  constexpr int64_t kTerms = 30001;
  const Tensor x = Make({kQUInt8, {1, kTerms}, {{1}, {0}}}, Reals(kTerms, 255));
  for (const auto& [weight, zero_point] :
       {std::pair{127, 0}, {-128, 0}, {127, -128}, {-128, 127}}) {
    const Tensor w = Make({kQInt8, {1, kTerms}, {{1}, {zero_point}}}, Reals(kTerms, weight));
    const Tensor b = Make({kInt32, {1}}, {42 - Real{kTerms} * 255 * (weight - zero_point)});
    EXPECT_EQ(Values(Apply("Int8FC", {x, w, b})), Reals{42});
  }
}

TEST_P(Int8Test, GivesTheSameInEitherOrderOnAnyNumberOfThreads) {
  const Tensor x = RandomBytes({2, 9, 11, 13, 21});
  const Tensor w = RandomBytes({70, 2, 3, 3, 21}, 0.01F, 120);
  Arguments arguments = {{"pad", 1}, {"Y_scale", 30.0F}, {"Y_zero_point", 90}, {"order", "NHWC"}};
  const auto run = [&](const Tensors& inputs, int threads) {
    return RunOperator({.type = "Int8Conv", .arguments = arguments}, inputs, 1,
                       {.device = device(), .threads = threads})[0];
  };
  const auto channels_first = [](const Tensor& tensor) {
    return Apply("Int8Transpose", {tensor}, {{"axes", Ints{0, 4, 1, 2, 3}}});
  };
  if (GetParam().instruction_set == "scalar") GTEST_SKIP() << "too slow for work worth sharing";
  const Tensor expected = channels_first(run({x, w}, 1));
  arguments["order"] = "NCHW";
  EXPECT_TRUE(Same(run({channels_first(x), channels_first(w)}, 3), expected));
}

TEST_P(Int8Test, ConvolvesVolumesAsStacksOfImages) {
  const Geometry g = {{3, 4, 5, 6}, 7, {2, 3}, {1, 1}, {1, 0, 0, 2}};
  const Tensors flat = {RandomBytes(g.image), RandomBytes(g.Filter(), 0.01F, 99),
                        Make({7}, Reals(7, 0))};
  const Quantization to = {{9}, {128}};
  Arguments arguments = To(to);
  arguments.insert({{"order", "NHWC"}, {"pads", Ints{1, 1, 0, 0, 0, 2}}});
  const Tensor y =
      Apply("Int8Conv",
            {Make({kQUInt8, {1, 3, 4, 5, 6}, flat[0].quantization()}, Values(flat[0])),
             Make({kQUInt8, {7, 1, 2, 3, 6}, flat[1].quantization()}, Values(flat[1]))},
            arguments);
  Reals expected = Values(PlainConv(g, flat, to, false));
  expected.insert(expected.begin(), expected.size() / 3, 128);
  EXPECT_EQ(Values(y), expected);
}

TEST_P(Int8Test, FullyConnects) {
  const Geometry g = {{1, 1, 7, 15}, 35, {1, 1}};
  const Tensors inputs = {RandomBytes(g.image), RandomBytes(g.Filter(), 0.01F, 140),
                          RandomIntegers({kInt32, {35}}, -999, 999)};
  const Quantization to = {{5}, {60}};
  const Tensor x = Make({kQUInt8, {7, 3, 5}, inputs[0].quantization()}, Values(inputs[0]));
  EXPECT_TRUE(Same(Apply("Int8FCRelu", {x, inputs[1], inputs[2]}, To(to)),
                   Make({kQUInt8, {7, 35}, to}, Values(PlainConv(g, inputs, to, true)))));
}

TEST_P(Int8Test, Pools) {
  for (const Geometry& g :
       {Geometry{{2, 7, 5, 67}, 67, {3, 3}, {2, 1}, {1, 1, 1, 0}},
        Geometry{{1, 18, 17, 64}, 64, {2, 2}}, Geometry{{2, 3, 5, 3}, 3, {3, 5}}}) {
    const Tensor x = RandomBytes(g.image);
    const Reals values = Values(x);
    const auto pool = [&](const auto& combine) {
      return Generate({kQUInt8, g.Output(), x.quantization()}, [&](int64_t position) {
        Reals window;
        for (const auto& tap : g.Taps(position))
          window.push_back(values[tap.second + position % g.filters]);
        return combine(window);
      });
    };
    const auto mean = [](const Reals& window, size_t count) {
      Real sum = 0;
      for (const Real value : window) sum += value - 77;
      return std::rint(sum / count) + 77;
    };
    EXPECT_TRUE(Same(Apply("Int8MaxPool", {x}, g.With({})),
                     pool([](const Reals& w) { return std::ranges::max(w); })));
    EXPECT_TRUE(Same(Apply("Int8MaxPoolRelu", {x}, g.With({})),
                     pool([](const Reals& w) { return std::max<Real>(std::ranges::max(w), 77); })));
    Arguments arguments = g.With(To(x.quantization()));
    EXPECT_TRUE(Same(Apply("Int8AveragePool", {x}, arguments),
                     pool([&](const Reals& w) { return mean(w, NumElements(g.kernels)); })));
    arguments["count_include_pad"] = 0;
    EXPECT_TRUE(Same(Apply("Int8AveragePool", {x}, arguments),
                     pool([&](const Reals& w) { return mean(w, w.size()); })));
  }
}

TEST_P(Int8Test, WritesLayersIntoTheirConcat) {
  const Geometry g = {{1, 3, 4, 5}, 19, {1, 1}};
  const Tensors inputs = {RandomBytes(g.image), RandomBytes(g.Filter(), 0.01F, 128),
                          Make({19}, Reals(19, 0))};
  const Quantization to = inputs[0].quantization();
  Net net = {.external_outputs = {"y"}};
  net.Add("Int8Conv", {"x", "w"}, {"a"}, g.With(To(to)));
  net.Add("Int8MaxPool", {"x"}, {"b"}, g.With({}));
  net.Add("Int8Concat", {"a", "b"}, {"y"}, {{"order", "NHWC"}});
  Workspace workspace;
  workspace.Feed({{"x", inputs[0]}, {"w", inputs[1]}});
  Runner(net, options()).Run(workspace);
  EXPECT_TRUE(Same(workspace.Fetch("y"),
                   Apply("Concat", {PlainConv(g, inputs, to, false), inputs[0]}, {{"axis", 3}})));
}

TEST_P(Int8Test, MovesAndComputesAsTheFloatOperatorsDo) {
  const Tensor x = RandomBytes({2, 3, 5, 6}, 0.03F);
  const Arguments to = To({{0.02F}, {31}});
  const std::pair<std::string, Arguments> cases[] = {
      {"ChannelShuffle", {{"group", 2}, {"order", "NHWC"}}},
      {"Flatten", {{"axis", 2}}},
      {"LeakyRelu", {{"alpha", 0.2F}}},
      {"Reshape", {{"shape", Ints{0, -1}}}},
      {"ResizeNearest", {{"width_scale", 2.0F}, {"order", "NHWC"}}},
      {"Sigmoid", {}},
      {"Slice", {{"starts", Ints{0, 1, 0, 0}}, {"ends", Ints{-1, 2, -1, -1}}}},
      {"Softmax", {}},
      {"Transpose", {}}};
  for (auto [type, arguments] : cases) {
    const Tensor expected =
        Apply("Quantize", {Apply(type, {Apply("Dequantize", {x})}, arguments)}, to);
    arguments.insert(to.begin(), to.end());
    EXPECT_TRUE(Same(Apply("Int8" + type, {x}, arguments), expected)) << type;
  }
  const Tensor a = Make({kQUInt8, {2}, {{1}, {10}}}, {10, 13});
  const Tensor b = Make({kQUInt8, {2}, {{4}, {0}}}, {5, 200});
  EXPECT_TRUE(
      Same(Apply("Int8Concat", {a, b}), Make({kQUInt8, {4}, {{1}, {10}}}, {10, 13, 30, 255})));
}

TEST_P(Int8Test, FillsSignedBytesWithAScaleForEachRow) {
  EXPECT_TRUE(Same(Apply("Int8GivenTensorFill", {},
                         {{"shape", Ints{2, 1}},
                          {"values", "\x05\xFE"},
                          {"dtype", "qint8"},
                          {"axis", 0},
                          {"Y_scale", Floats{1, 2}}}),
                   Make({kQInt8, {2, 1}, {{1, 2}, {0, 0}, 0}}, {5, -2})));
}

TEST_P(Int8Test, RefusesOperandsThatDoNotFit) {
  const Tensor x = RandomBytes({1, 4, 3, 3});
  const Tensor w = RandomBytes({2, 4, 1, 1});
  const Tensor sliced = RandomIntegers({kQUInt8, {1, 2}, {{1, 2}, {0, 0}, 1}}, 0, 9);
  EXPECT_ERROR(Apply("Int8Conv", {x, w}, {{"order", "NHWC"}}), "Int8Conv", "channels");
  EXPECT_ERROR(Apply("Int8Conv", {x, w, Make({3}, {1, 2, 3})}), "bias", "2 output channels");
  EXPECT_ERROR(Apply("Int8Conv", {x, w, Make({kQInt32, {2}, {{1}, {3}}}, {1, 2})}), "zero point 0");
  EXPECT_ERROR(Apply("Int8FC", {x, w}), "[O,36]");
  EXPECT_ERROR(Apply("Int8FC", {sliced, RandomBytes({1, 2})}), "X has a scale for each slice");
  EXPECT_ERROR(Apply("Int8FC", {RandomBytes({1, 2}), sliced}), "along dimension 1");
  EXPECT_ERROR(Apply("Int8MaxPool", {Make({1, 1, 1, 1}, {1})}, {{"kernel", 1}}), "Quantize it");
}

}  // namespace
}  // namespace doppio::test
