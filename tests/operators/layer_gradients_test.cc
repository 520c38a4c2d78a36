// The gradients of convolutions, pooling and batch norm, held to plain loops. Another
// --gtest_random_seed tries other windows.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/plain_layers.h"

namespace doppio::test {
namespace {

Tensor Zeros(const Shape& shape) { return Tensor::From(shape, Doubles(NumElements(shape))); }

Tensor ChannelSums(const Tensor& y) {
  Tensor sums = Zeros({y.shape().back()});
  for (int64_t i = 0; i < y.size(); ++i)
    sums.data<double>()[i % sums.size()] += y.data<double>()[i];
  return sums;
}

// dW, dB and dX. Each product of the forward layer gives one to dW and one to dX.
Tensors ConvGradients(const Layer& layer, const Tensors& in, bool transposed) {
  Tensors out = {Zeros(layer.w), ChannelSums(in[2]), Zeros(layer.x)};
  const auto *x = in[0].data<double>(), *w = in[1].data<double>(), *dy = in[2].data<double>();
  auto *dw = out[0].data<double>(), *dx = out[2].data<double>();
  ForEachProduct(layer, in[2].shape(), transposed, [&](int64_t i, int64_t k, int64_t o) {
    dw[k] += x[i] * dy[o];
    dx[i] += w[k] * dy[o];
  });
  return out;
}

enum class Pool : uint8_t { kMaximum, kMean, kMeanWithPadding };

Tensor PoolGradient(const Layer& layer, const Tensors& in, Pool pool) {
  const Shape& windows = in[1].shape();
  const int64_t channels = layer.x.back();
  Doubles counts(in[1].size());
  layer.ForEachTap(windows, layer.w, layer.x, [&](int64_t w, int64_t, int64_t) { ++counts[w]; });
  if (pool == Pool::kMeanWithPadding) std::ranges::fill(counts, NumElements(layer.w));
  Tensor dx = Zeros(layer.x);
  layer.ForEachTap(windows, layer.w, layer.x, [&](int64_t window, int64_t, int64_t pixel) {
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t i = pixel * channels + c;
      const int64_t o = window * channels + c;
      const bool is_maximum = in[0].data<double>()[i] == in[1].data<double>()[o];
      const double share = pool != Pool::kMaximum ? 1 / counts[window] : is_maximum ? 1 : 0;
      dx.data<double>()[i] += share * in[2].data<double>()[o];
    }
  });
  return dx;
}

class LayerGradientsTest : public OperatorTest {
 protected:
  int64_t Between(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  // Its input has room for the window. A pooling's pads are smaller than its kernel.
  Layer RandomLayer(bool pools) {
    const int64_t rank = std::array{1, 2, 2, 2, 3}[Between(0, 4)];
    Layer layer = {.x = {Between(1, 3)}, .w = {}, .pads = Ints(2 * rank)};
    for (int64_t d = 0; d < rank; ++d) {
      const int64_t kernel = layer.w.emplace_back(Between(1, 6 - rank));
      const int64_t extent = (kernel - 1) * layer.dilations.emplace_back(Between(2, 4) / 2) + 1;
      layer.strides.push_back(Between(1, 3));
      for (const int64_t side : {d, rank + d})
        layer.pads[side] = Between(0, pools ? kernel - 1 : 3);
      layer.x.push_back(extent + Between(0, 18 / rank / rank));
    }
    if (pools) {
      layer.x.push_back(Between(1, 85));
      return layer;
    }
    const bool is_depthwise = Between(0, 4) == 0;
    layer.group = is_depthwise ? Between(2, 85) : std::max<int64_t>(Between(-1, 3), 1);
    layer.w.insert(layer.w.begin(), layer.group * (is_depthwise ? 1 : Between(1, 21)));
    layer.x.push_back(layer.group * layer.w.emplace_back(is_depthwise ? 1 : Between(1, 21)));
    return layer;
  }

  // Takes channels-last operands, and runs in either order. The operands make direct sums nearly
  // exact, so the tolerances are for Winograd's method, division and the results' rounding.
  void Expect(const std::string& type, Tensors inputs, Arguments arguments, Tensors expected) {
    const bool is_channels_first = Between(0, 1) == 0;
    arguments["order"] = std::string(is_channels_first ? "NCHW" : "NHWC");
    for (Tensors* tensors : {&inputs, &expected}) {
      for (Tensor& t : *tensors) t = is_channels_first && t.rank() > 1 ? ChannelsFirst(t) : t;
    }
    std::string description = StrCat(type, " of ", inputs[0].shape(), ", ", inputs[1].shape());
    for (const auto& [name, value] : arguments) description += StrCat(" ", name, "=", value);
    for (const auto& [dtype, threads, error] : {std::tuple{kFloat32, 1, 5e-6},
                                                {kFloat32, 5, 5e-6},
                                                {kFloat64, 2, 1e-14},
                                                {kFloat16, 1, 2e-3}}) {
      Tensors cast;
      for (const Tensor& input : inputs) cast.push_back(input.Cast(dtype));
      Options with_threads = options();
      with_threads.threads = threads;
      const Tensors results =
          RunOperator({.type = type, .arguments = arguments}, cast, expected.size(), with_threads);
      for (size_t i = 0; i < results.size(); ++i) {
        double largest = 0;
        for (const double y : expected[i].ToVector<double>())
          largest = std::fmax(largest, std::abs(y));
        EXPECT_EQ(Difference(results[i].Cast(kFloat64), expected[i], {.absolute = error * largest}),
                  "")
            << "output " << i << " in " << dtype << " on " << threads
            << " threads: " << description;
      }
    }
  }

  void ExpectConv(const Layer& layer, const Shape& y, Arguments arguments) {
    const bool transposed = arguments.contains("adjs");
    const Tensors in = {Draw(layer.x), Draw(layer.w), Draw(y)};
    Tensors expected = ConvGradients(layer, in, transposed);
    arguments.merge(layer.arguments());
    arguments["group"] = layer.group;
    if (Between(0, 1) == 0) {
      arguments["no_bias"] = 1;
      expected.erase(expected.begin() + 1);
    }
    Expect(transposed ? "ConvTransposeGradient" : "ConvGradient", in, arguments, expected);
  }

  static constexpr int kRandomLayers = 24;

 private:
  std::minstd_rand random_{static_cast<unsigned>(GTEST_FLAG_GET(random_seed))};
};

TEST_P(LayerGradientsTest, Conv) {
  std::vector<Layer> layers = {
      {{2, 31, 30, 3}, {24, 7, 7, 3}, {3, 3, 3, 3}, {2, 2}},  // Several chunks of pixels.
      {{2, 5, 7, 150}, {71, 1, 1, 150}, {}, {2, 2}},
      {{3, 12, 12, 1}, {20, 5, 5, 1}},
      {{2, 9, 10, 32}, {40, 3, 2, 32}, {1, 0, 1, 1}, {2, 3}},  // dX is gathered, in six phases.
      // Winograd's method: with small tiles, with several chunks of large ones, and in two strips.
      {{9, 2, 2, 64}, {65, 3, 3, 64}, {1, 1, 1, 1}},
      {{4, 23, 22, 31}, {35, 3, 3, 31}, {2, 0, 1, 2}},
      {{1, 10, 9, 83}, {70, 3, 3, 83}},
      {{3, 19, 17, 83}, {83, 3, 3, 1}, {1, 1, 1, 1}, {}, {}, 83},
      {{1, 1, 1, 2}, {3, 2, 2, 2}, {3, 3, 3, 3}, {4, 4}},  // No window meets the image.
      {{0, 5, 5, 3}, {4, 3, 3, 3}}};
  for (int i = 0; i < kRandomLayers; ++i) layers.push_back(RandomLayer(false));
  for (const Layer& layer : layers)
    ExpectConv(layer, layer.Output(Spatial(layer.w), layer.w[0]), {});
}

TEST_P(LayerGradientsTest, ConvTranspose) {
  for (int i = 0; i < kRandomLayers; ++i) {
    Layer layer = RandomLayer(false);
    Shape y = layer.x;
    layer.x = layer.Output(Spatial(layer.w), layer.w[0]);
    Ints adjs;
    for (size_t d = 0; d < layer.rank(); ++d) {
      y[d + 1] += Between(0, 1) * layer.stride(d);  // An `adj` may exceed the stride.
      adjs.push_back(y[d + 1] - (layer.x[d + 1] - 1) * layer.stride(d) -
                     layer.Overhang(Spatial(layer.w), d));
    }
    ExpectConv(layer, y, {{"adjs", adjs}});
  }
}

TEST_P(LayerGradientsTest, Pooling) {
  std::vector<Layer> layers = {{{2, 29, 31, 83}, {3, 3}, {1, 1, 1, 1}, {2, 2}},
                               {{2, 5, 6, 19}, {5, 6}},
                               {{0, 4, 4, 3}, {2, 2}}};
  for (int i = 0; i < kRandomLayers / 2; ++i) layers.push_back(RandomLayer(true));
  for (const Layer& layer : layers) {
    // With 129 values, many windows have two maxima.
    const Tensor x = Draw(layer.x);
    const Tensor y = Pooled(layer, x, false, false);
    const Tensors in = {x, y, Draw(y.shape())};
    Arguments arguments = layer.arguments();
    arguments["kernels"] = layer.w;
    Expect("MaxPoolGradient", in, arguments, {PoolGradient(layer, in, Pool::kMaximum)});
    const Pool mean = Between(0, 1) == 0 ? Pool::kMean : Pool::kMeanWithPadding;
    arguments["count_include_pad"] = mean == Pool::kMeanWithPadding;
    Expect("AveragePoolGradient", in, arguments, {PoolGradient(layer, in, mean)});
  }
}

// An element of a channels-last tensor, or of its channel.
double At(const Tensor& tensor, int64_t i) { return tensor.data<double>()[i % tensor.size()]; }

TEST_P(LayerGradientsTest, BatchNorm) {
  constexpr double kEpsilon = 0.125;
  for (const Shape& shape : {Shape{37, 5}, {3, 9, 11, 83}, {2, 3, 4, 5, 17}}) {
    const Shape channels = {shape.back()};
    const Tensor x = Draw(shape), dy = Draw(shape);
    const Tensor scale = Draw(channels), bias = Draw(channels), old = Draw(channels);
    const double n = static_cast<double>(x.size()) / static_cast<double>(shape.back());
    const auto whole = [&](const auto& f) { return Generate({kFloat64, shape}, f); };
    const auto each = [&](const auto& f) { return Generate({kFloat64, channels}, f); };
    const Tensor mean = ChannelSums(whole([&](int64_t i) { return At(x, i) / n; }));
    const Tensor squares =
        ChannelSums(whole([&](int64_t i) { return std::pow(At(x, i) - At(mean, i), 2); }));
    const Tensor inverse =
        each([&](int64_t c) { return 1 / std::sqrt(At(squares, c) / n + kEpsilon); });
    const Tensor normal =
        whole([&](int64_t i) { return (At(x, i) - At(mean, i)) * At(inverse, i); });
    Expect("SpatialBN", {x, scale, bias, old, old}, {{"epsilon", kEpsilon}, {"momentum", 0.75}},
           {whole([&](int64_t i) { return At(normal, i) * At(scale, i) + At(bias, i); }),
            each([&](int64_t c) { return 0.75 * At(old, c) + 0.25 * At(mean, c); }),
            each([&](int64_t c) { return 0.75 * At(old, c) + 0.25 * At(squares, c) / (n - 1); }),
            mean, inverse});

    const Tensor dbias = ChannelSums(dy);
    const Tensor dscale = ChannelSums(whole([&](int64_t i) { return At(dy, i) * At(normal, i); }));
    const Tensor dx = whole([&](int64_t i) {
      return At(scale, i) * At(inverse, i) *
             (At(dy, i) - (At(dbias, i) + At(normal, i) * At(dscale, i)) / n);
    });
    Expect("SpatialBNGradient", {x, scale, dy, mean, inverse}, {}, {dx, dscale, dbias});
    Expect("AffineChannelGradient", {dy, normal, scale}, {{"is_learnable", 1}},
           {whole([&](int64_t i) { return At(dy, i) * At(scale, i); }), dscale, dbias});
  }
}

TEST_P(LayerGradientsTest, BatchNormKeepsASmallVarianceBesideALargeMean) {
  const Tensor x = Generate({kFloat32, {1000, 1}}, [](int64_t i) { return 8192 + i % 2 * 2; });
  const Tensor one = Make({1}, {1});
  const Tensors out = RunAll("SpatialBN", {x, one, one, one, one}, 5, {{"epsilon", 0.0F}});
  EXPECT_TRUE(Same(out[0], Generate(x.spec(), [](int64_t i) { return i % 2 * 2; }), {}));
  EXPECT_EQ(Values(out[4]), Reals{1});
}

TEST_P(LayerGradientsTest, UnreadGradientsCostNothing) {
  if (!GetParam().optimize || !device().is_cpu()) return;
  Workspace workspace;
  workspace.Feed("X", Draw({2, 6, 6, 3}));
  workspace.Feed("W", Draw({4, 3, 3, 3}));
  workspace.Feed("dY", Draw({2, 4, 4, 4}));
  Net net = {.external_outputs = {"dW"}};
  net.Add("ConvGradient", {"X", "W", "dY"}, {"dW", "dB", "dX"}, {{"order", std::string("NHWC")}});
  EXPECT_EQ(Runner(net, options()).Profile(workspace).size(), 1);
}

TEST_P(LayerGradientsTest, Refusals) {
  const Tensor x = Draw({1, 4, 5, 5});
  const Tensor w = Draw({6, 4, 3, 3});
  const Tensor c = Draw({4});
  EXPECT_ERROR(Apply("ConvGradient", {x, w, Draw({1, 6, 5, 5})}), "[1,6,5,5]", "[1,6,3,3]");
  EXPECT_ERROR(RunAll("ConvGradient", {x, w, Draw({1, 6, 3, 3})}, 3, {{"no_bias", 1}}),
               "`no_bias`");
  EXPECT_ERROR(Apply("MaxPoolGradient", {x, x, x}, {{"kernel", 2}}), "[1,4,4,4]");
  EXPECT_ERROR(Apply("SpatialBN", {x, c, c, c, c}), "five outputs", "is_test");
  EXPECT_ERROR(RunAll("SpatialBN", {x, c, c, c, c}, 5, {{"momentum", 2.0F}}), "`momentum`");
  EXPECT_ERROR(RunAll("SpatialBNGradient", {x, c, w, c, c}, 3), "[6,4,3,3]");
  EXPECT_ERROR(Apply("AffineChannelGradient", {x, x, c}), "`is_learnable`");
}

DOPPIO_TEST_ON(DevicesAndInstructionSets(), LayerGradientsTest);

}  // namespace
}  // namespace doppio::test
