// Holds random nets of layers, in each float dtype and over a series of shapes, to the same nets
// in float64 without the passes. DOPPIO_RANDOM_NETS and DOPPIO_RANDOM_SEED apply here too.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/runtime/passes/random_net.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

// Of images [N, C, H, W], whose N, H and W are free. Every blob's elements are of the order of 1.
class LayerNet {
 public:
  LayerNet(uint64_t seed, DType dtype) : dice_(seed), dtype_(dtype) {
    channels_ = first_channels_ = dice_.Pick({1, 3, 8, 20, 32});
    for (int64_t layers = dice_.Between(1, 7); layers > 0; --layers) AddLayer();
    net.external_outputs.push_back(x_);
  }

  Tensor NextImages() {
    return Noise({dice_.Pick({0, 1, 1, 2, 5}), first_channels_, dice_.Pick({1, 2, 7, 9, 16}),
                  dice_.Pick({1, 5, 6, 11, 18})});
  }

  Net net;
  NamedTensors weights;

 private:
  Tensor Noise(const Shape& shape, Real scale = 1, Real mean = 0) {
    return Generate({dtype_, shape},
                    [&](int64_t) { return mean + scale * dice_.Between(-999, 999) / 1000; });
  }

  std::string Weight(const Shape& shape, Real scale = 1, Real mean = 0) {
    const std::string name = StrCat('w', weights.size());
    weights[name] = Noise(shape, scale, mean);
    return name;
  }

  std::string Add(const std::string& type, const Strings& inputs, const Arguments& arguments = {}) {
    x_ = StrCat('v', net.operators.size());
    net.Add(type, inputs, {x_}, arguments);
    if (dice_.Percent(5)) net.external_outputs.push_back(x_);
    return x_;
  }

  void AddConv(int64_t filters, int64_t stride) {
    const int64_t kernel = dice_.Pick({1, 3, 3, 5});
    const int64_t group = dice_.Percent(25) ? std::gcd(filters, channels_) : 1;
    const Shape shape = {filters, channels_ / group, kernel, kernel};
    Strings inputs = {x_, Weight(shape, 1.5L / kernel / std::sqrt(shape[1]))};
    if (dice_.Percent(60)) inputs.push_back(Weight({filters}));
    Add("Conv", inputs,
        {{"kernel", kernel}, {"pad", kernel / 2}, {"stride", stride}, {"group", group}});
    channels_ = filters;
  }

  // What a pass may fold into the layer before.
  void AddTail() {
    const Shape each = {channels_};
    if (dice_.Percent(40)) {
      Add("SpatialBN", {x_, Weight(each), Weight(each), Weight(each), Weight(each, 0.5, 1)},
          {{"is_test", 1}});
    }
    if (dice_.Percent(30)) Add(dice_.Pick({"Mul", "Add", "Sub"}), {x_, Weight({channels_, 1, 1})});
    if (dice_.Percent(60)) Add(dice_.Pick({"Relu", "Relu", "Gelu", "Sigmoid"}), {x_});
  }

  void AddLayer() {
    const std::string input = x_;
    const int64_t channels = channels_;
    switch (dice_.Below(8)) {
      case 0:
        AddConv(channels_, 1);
        Add("Add", {x_, input});
        break;
      case 1:
        AddConv(dice_.Pick({4, 16}), 1);
        AddTail();
        Add("Concat", {x_, input});
        net.operators.back().outputs.emplace_back("sizes");
        channels_ += channels;
        return;
      case 2: Add(dice_.Pick({"MaxPool", "AveragePool"}), {x_}, {{"kernel", 3}, {"pad", 1}}); break;
      case 3:
        Add("NCHW2NHWC", {x_});
        channels_ = dice_.Pick({5, 16});
        Add("BatchMatMul", {x_, Weight({channels, channels_}, 1.5L / std::sqrt(channels))});
        if (dice_.Percent(50)) Add("Add", {x_, Weight({channels_})});
        if (dice_.Percent(50)) Add(dice_.Pick({"Softmax", "LogSoftmax"}), {x_}, {{"axis", -1}});
        Add("NHWC2NCHW", {x_});
        break;
      case 4:  // Attention among the rows of each channel.
        Add("BatchMatMul", {x_, x_}, {{"trans_b", 1}});
        Add("Scale", {x_}, {{"scale", 0.05F}});
        Add("Softmax", {x_}, {{"axis", -1}});
        Add("BatchMatMul", {x_, input});
        return;
      default: AddConv(dice_.Pick({2, 8, 19, 32}), dice_.Pick({1, 1, 2}));
    }
    AddTail();
  }

  Dice dice_;
  DType dtype_;
  int64_t first_channels_ = 0;
  int64_t channels_ = 0;
  std::string x_ = "x";
};

Predictor InDType(const LayerNet& layers, DType dtype, const Options& options) {
  Workspace weights;
  for (const auto& [name, weight] : layers.weights) weights.Feed(name, weight.Cast(dtype));
  return {std::move(weights), layers.net, options};
}

class RandomLayers : public TargetTest {};

TEST_P(RandomLayers, StayCloseToFloat64AsShapesChange) {
  const uint64_t first = FromEnvironment("DOPPIO_RANDOM_SEED", 0);
  const uint64_t count = FromEnvironment("DOPPIO_RANDOM_NETS", device().is_cpu() ? 60 : 9);
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const DType dtype = std::array{kFloat32, kFloat16, kBFloat16}[seed % 3];
    LayerNet layers(seed, dtype);
    const Predictor tested = InDType(layers, dtype, options());
    const Predictor plain = InDType(layers, kFloat64, {.device = kCpu, .optimize = false});
    Tensors series(9);
    std::ranges::generate(series, [&] { return layers.NextImages(); });
    for (const int i : {0, 1, 0, 2, 3, 4, 5, 6, 7, 8, 0}) {
      const NamedTensors expected = plain.Run({{"x", series[i].Cast(kFloat64)}});
      for (const auto& [name, y] : tested.Run({{"x", series[i]}})) {
        Real largest = 1;
        for (const Real value : Values(expected.at(name)))
          largest = std::max(largest, std::abs(value));
        // A half rounds once an operator; float32 also rounds inside its sums.
        const auto roundings = std::ssize(layers.net.operators) * (dtype == kFloat32 ? 8 : 1);
        const auto bound = static_cast<double>(roundings * Ulp(dtype, 1) * largest);
        ASSERT_EQ(Difference(y.Cast(kFloat64), expected.at(name), {.absolute = bound}), "")
            << "DOPPIO_RANDOM_SEED=" << seed << ": " << name << " of " << series[i].spec() << '\n'
            << RandomNet{.net = layers.net};
      }
    }
  }
}

DOPPIO_TEST_ON(Devices(), RandomLayers);

}  // namespace
}  // namespace doppio::test
