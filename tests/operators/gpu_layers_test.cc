// Layers that are large enough for the GPU's libraries, held to the CPU's in float64. The operands
// are small integers, so every precision and every order of summing must give the same bits.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <span>
#include <thread>
#include <vector>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

struct GpuLayer {
  std::string type;
  Shape x;
  Shape w;
  int64_t channels;  // Of the bias; 0 for none.
  Arguments arguments{};
};

const GpuLayer kCases[] = {
    {"Conv", {2, 32, 19, 23}, {48, 32, 3, 3}, 48, {{"pad", 1}}},
    {"Conv", {3, 64, 14, 14}, {128, 64, 1, 1}, 128},
    {"Conv", {2, 3, 65, 65}, {32, 3, 7, 7}, 32, {{"pad", 3}, {"stride", 2}}},
    {"Conv", {2, 17, 30, 30}, {19, 17, 3, 3}, 19, {{"pads", Ints{0, 1, 2, 0}}, {"stride", 2}}},
    {"Conv", {2, 32, 20, 20}, {48, 8, 3, 3}, 48, {{"group", 4}, {"dilation", 2}}},
    {"Conv", {4, 40, 32, 32}, {40, 1, 3, 3}, 40, {{"group", 40}, {"pad", 1}}},
    {"Conv", {2, 24, 300}, {32, 24, 5}, 32, {{"pads", Ints{4, 0}}}},
    {"Conv", {1, 16, 8, 9, 10}, {16, 16, 3, 3, 3}, 16, {{"pad", 1}}},
    {"ConvTranspose", {2, 32, 14, 15}, {32, 24, 4, 4}, 24, {{"stride", 2}, {"pad", 1}}},
    {"ConvTranspose",
     {2, 32, 14, 15},
     {32, 8, 3, 3},
     16,
     {{"stride", 2}, {"adj", 1}, {"group", 2}}},
    {"ConvTranspose", {3, 40, 9, 9}, {40, 12, 1, 1}, 0},
    {"FC", {96, 256}, {128, 256}, 128},
    {"FC", {1, 1031}, {1027, 1031}, 1027},
    {"BatchMatMul", {6, 64, 48}, {6, 80, 48}, 0, {{"trans_b", 1}}},
    {"BatchMatMul", {2, 3, 65, 67}, {3, 65, 69}, 0, {{"trans_a", 1}}},
};

// Patches that take several rounds, a single channel, and inputs that no window reads.
const GpuLayer kTrainedCases[] = {
    {"Conv", {7, 12, 70, 71}, {10, 12, 5, 5}, 0, {{"pad", 2}}},
    {"Conv", {5, 1, 90, 90}, {21, 1, 5, 5}, 21},
    {"Conv", {3, 32, 27, 27}, {48, 32, 1, 1}, 0, {{"stride", 2}}},
    {"ConvTranspose", {7, 9, 71, 71}, {9, 12, 5, 5}, 12, {{"stride", 3}, {"pad", 1}}},
};

const GpuLayer kLargeCases[] = {
    {"Conv", {4, 128, 32, 32}, {128, 128, 3, 3}, 128, {{"pad", 1}}},
    {"ConvTranspose", {4, 128, 16, 16}, {128, 128, 4, 4}, 128, {{"stride", 2}, {"pad", 1}}},
    {"FC", {512, 1024}, {1024, 1024}, 1024},
    {"BatchMatMul", {8, 256, 512}, {8, 512, 256}, 0},
};

// Mostly zeros, so that the sums are exact in bfloat16.
Tensor SmallIntegers(const Shape& shape, DType dtype = kFloat32) {
  thread_local std::minstd_rand random;
  std::vector<float> values(NumElements(shape));
  std::ranges::generate(values, [] { return random() % 2 ? 0.0F : random() % 3 - 1.0F; });
  return Tensor::From(shape, values).Cast(dtype);
}

NamedTensors Operands(const GpuLayer& layer, DType dtype) {
  NamedTensors feeds = {{"x", SmallIntegers(layer.x, dtype)}, {"w", SmallIntegers(layer.w, dtype)}};
  if (layer.channels > 0) feeds["b"] = SmallIntegers({layer.channels}, dtype);
  return feeds;
}

Operator Applied(const GpuLayer& layer, const std::string& input, const std::string& output) {
  Operator op = {layer.type, {input, "w"}, {output}, layer.arguments};
  if (layer.channels > 0) op.inputs.emplace_back("b");
  return op;
}

Net Alone(const GpuLayer& layer) {
  return {.operators = {Applied(layer, "x", "y")}, .external_outputs = {"y"}};
}

// The second layer overwrites its residual. The last two write into the Concat.
Net WithEpilogues(const GpuLayer& layer) {
  Net net = {.external_outputs = {"y"}};
  // Each has an input of its own, or the layers would be merged.
  net.Add("Negative", {"x"}, {"x2"});
  net.Add("Abs", {"x"}, {"x3"});
  net.Add("Negative", {"x3"}, {"x4"});
  for (const auto& [input, output] :
       {std::pair{"x", "first"}, {"x3", "second"}, {"x2", "third"}, {"x4", "fourth"}}) {
    net.operators.push_back(Applied(layer, input, output));
  }
  net.Add("Add", {"first", "second"}, {"sum"});
  net.Add("Relu", {"sum"}, {"rectified"});
  net.Add("Clip", {"third"}, {"clipped"}, {{"min", 0.0F}, {"max", 6.0F}});
  net.Add("Relu", {"fourth"}, {"fourth"});
  net.Add("Concat", {"clipped", "fourth"}, {"both", "sizes"});
  net.Add("Concat", {"rectified", "rectified"}, {"twice", "sizes"});
  net.Add("Sub", {"both", "twice"}, {"y"});
  return net;
}

// The gradients of W and X, in one row. The layer's result, made small again, stands for dY.
Net WithGradients(const GpuLayer& layer) {
  Net net = {.operators = {Applied(layer, "x", "result")}, .external_outputs = {"y"}};
  net.Add("Clip", {"result"}, {"dy"}, {{"min", -1.0F}, {"max", 1.0F}});
  net.Add(layer.type + "Gradient", {"x", "w", "dy"}, {"dw", "dx"}, layer.arguments)
      .arguments["no_bias"] = 1;
  net.Add("FlattenToVec", {"dw"}, {"dw"});
  net.Add("FlattenToVec", {"dx"}, {"dx"});
  net.Add("Concat", {"dw", "dx"}, {"y", "sizes"}, {{"axis", 0}});
  return net;
}

// Runs until the net is replayed as a CUDA Graph.
Tensor Result(const Net& net, const NamedTensors& feeds, const Options& options) {
  Workspace workspace;
  for (const auto& [name, tensor] : feeds) workspace.Feed(name, tensor);
  Runner runner(net, options);
  for (int run = 0; run < (options.device == kCpu ? 1 : 3); ++run) runner.Run(workspace);
  return workspace.Fetch("y");
}

Tensor Expected(const Net& net, NamedTensors feeds) {
  const DType dtype = feeds.at("x").dtype();
  for (auto& [name, tensor] : feeds) tensor = tensor.Cast(kFloat64);
  return Result(net, feeds, {.device = kCpu}).Cast(dtype);
}

class GpuLayersTest : public TargetTest {
 protected:
  static void ExpectAsOnCpu(const Net& net, const NamedTensors& feeds,
                            Precision precision = Precision::kFp32) {
    EXPECT_TRUE(Same(Result(net, feeds, {.device = device(), .precision = precision}),
                     Expected(net, feeds), {}))
        << net.operators[0].type << " of " << feeds.at("x").spec() << " and "
        << feeds.at("w").spec();
  }

  static void ExpectGradientsAsOnCpu(DType dtype, Precision precision = Precision::kFp32) {
    for (const auto layers :
         {std::span<const GpuLayer>(kCases), std::span<const GpuLayer>(kTrainedCases)}) {
      for (const GpuLayer& layer : layers) {
        if (layer.type.starts_with("Conv"))
          ExpectAsOnCpu(WithGradients(layer), Operands(layer, dtype), precision);
      }
    }
  }
};

TEST_P(GpuLayersTest, EveryDType) {
  for (const GpuLayer& layer : kCases) {
    for (const DType dtype : kFloatTypes.members())
      ExpectAsOnCpu(Alone(layer), Operands(layer, dtype));
  }
}

// The libraries must be told, since a trial's own operands are well aligned.
TEST_P(GpuLayersTest, OperandsMayBeAlignedToOnlyAnElement) {
  for (const GpuLayer& layer : kCases) {
    for (const DType dtype : {kFloat32, kFloat16}) {
      NamedTensors views;
      const NamedTensors feeds = Operands(layer, dtype);
      std::vector<Tensor> owners;
      for (const auto& [name, tensor] : feeds) {
        const Tensor padded({dtype, {tensor.size() + 1}}, kCpu);
        std::memcpy(static_cast<char*>(padded.raw_data()) + SizeOf(dtype), tensor.raw_data(),
                    tensor.bytes());
        auto* memory = static_cast<char*>(owners.emplace_back(padded.To(device())).raw_data());
        views[name] = Tensor::Borrow(memory + SizeOf(dtype), tensor.spec(), device());
      }
      EXPECT_TRUE(Same(Result(Alone(layer), views, options()), Expected(Alone(layer), feeds), {}))
          << layer.type << " of " << feeds.at("x").spec();
    }
  }
}

// The direct kernel takes what the libraries refuse, so right results do not show that they ran.
TEST_P(GpuLayersTest, LargeLayersGoToTheLibraries) {
  const auto methods = [](const Net& net, const GpuLayer& layer, DType dtype) {
    Workspace workspace;
    workspace.Feed(Operands(layer, dtype));
    return Runner(net, options()).Explain(workspace);
  };
  for (const DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    for (const GpuLayer& layer : kLargeCases) {
      const bool is_conv = layer.type.starts_with("Conv");
      const char* library = !is_conv ? "cuBLASLt" : dtype == kFloat32 ? "cu" : "cuDNN";
      for (const Net& net : {Alone(layer), is_conv ? WithGradients(layer) : Alone(layer)}) {
        EXPECT_THAT(methods(net, layer, dtype),
                    testing::AllOf(testing::ContainsRegex(StrCat("method [a-z, ]*", library)),
                                   testing::Not(testing::HasSubstr("Doppio: direct"))));
      }
    }
  }
}

TEST_P(GpuLayersTest, LoweredPrecisionsLoseTheLastBits) {
  for (const GpuLayer& layer : kLargeCases) {
    NamedTensors feeds = Operands(layer, kFloat32);
    const Tensor rounded = Result(Alone(layer), feeds, options());
    float* x = feeds["x"].data<float>();
    std::for_each(x, x + feeds["x"].size(), [](float& value) { value *= 1 + 0x1p-13F; });
    EXPECT_FALSE(Same(Result(Alone(layer), feeds, options()), rounded, {}));
    for (const Precision precision : {Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
      const Tensor lowered =
          Result(Alone(layer), feeds, {.device = device(), .precision = precision});
      EXPECT_EQ(Difference(lowered, rounded), "") << layer.type;
    }
  }
}

TEST_P(GpuLayersTest, LoweredPrecisions) {
  for (const GpuLayer& layer : kCases) {
    for (const Precision precision : {Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
      ExpectAsOnCpu(Alone(layer), Operands(layer, kFloat32), precision);
    }
  }
}

TEST_P(GpuLayersTest, EpiloguesPassNanOn) {
  for (const GpuLayer& layer : kCases) {
    NamedTensors feeds = Operands(layer, kFloat32);
    if (layer.x[0] > 1) feeds["x"].data<float>()[77] = NAN;  // The other images stay finite.
    for (const Precision precision : {Precision::kFp32, Precision::kTf32}) {
      ExpectAsOnCpu(WithEpilogues(layer), feeds, precision);
    }
  }
}

TEST_P(GpuLayersTest, GradientsInWideDTypes) {
  for (const DType dtype : {kFloat32, kFloat64}) ExpectGradientsAsOnCpu(dtype);
}

TEST_P(GpuLayersTest, GradientsInHalfDTypes) {
  for (const DType dtype : kHalfTypes.members()) ExpectGradientsAsOnCpu(dtype);
}

TEST_P(GpuLayersTest, GradientsInLoweredPrecisions) {
  for (const Precision precision : {Precision::kTf32, Precision::kBf16})
    ExpectGradientsAsOnCpu(kFloat32, precision);
}

TEST_P(GpuLayersTest, MaximaAreMarkedForTheirGradient) {
  for (GpuLayer pool :
       {GpuLayer{"MaxPool", {3, 29, 30, 24}, {}, 0, {{"kernel", 3}, {"stride", 2}, {"pad", 1}}},
        {"MaxPool", {2, 15, 17, 7}, {}, 0, {{"kernel", 4}, {"dilation", 2}, {"pad", 3}}},
        {"MaxPool", {2, 5, 6, 7, 8}, {}, 0, {{"kernels", Ints{2, 2, 3}}}}}) {
    Net net = {.external_outputs = {"y"}};
    pool.arguments["order"] = std::string("NHWC");
    net.Add("MaxPool", {"x"}, {"maxima"}, pool.arguments);
    net.Add("Exp", {"maxima"}, {"dy"});
    net.Add("Ceil", {"dy"}, {"dy"});
    net.Add("MaxPoolGradient", {"x", "maxima", "dy"}, {"y"}, pool.arguments);
    for (const DType dtype : kFloatTypes.members()) {
      Tensor x = SmallIntegers(pool.x);
      x.data<float>()[77] = NAN;
      const NamedTensors feeds = {{"x", x.Cast(dtype)}};
      EXPECT_TRUE(Same(Result(net, feeds, options()), Expected(net, feeds), {}))
          << feeds.at("x").spec();
    }
    Workspace workspace;
    workspace.Feed("x", SmallIntegers(pool.x));
    EXPECT_NE(Runner(net, options()).Explain(workspace).find("uint16"), std::string::npos);
  }
}

TEST_P(GpuLayersTest, ARelusSignIsWorkedOutAgainForABatchNormsGradient) {
  const Arguments last = {{"order", std::string("NHWC")}};
  Net net = {.external_outputs = {"y"}};
  net.Add("SpatialBN", {"x", "scale", "bias", "bias", "scale"}, {"z", "m", "v", "mean", "inverse"},
          last);
  net.Add("Relu", {"z"}, {"rectified"});
  net.Add("MaxPool", {"rectified"}, {"dy"},
          {{"kernel", 3}, {"pad", 1}, {"order", last.at("order")}});
  net.Add("ReluGradient", {"rectified", "dy"}, {"dz"});
  net.Add("SpatialBNGradient", {"x", "scale", "dz", "mean", "inverse"}, {"y", "ds", "db"}, last);
  const Shape shape = {9, 30, 31, 24};
  const NamedTensors feeds = {{"x", SmallIntegers(shape)},

                              {"scale", SmallIntegers({24})},
                              {"bias", SmallIntegers({24})}};
  EXPECT_TRUE(Same(Result(net, feeds, options()), Expected(net, feeds), {.absolute = 1e-5}));

  // Each step counts a tensor once: three forward, two for the pooling, and three backward.
  Workspace workspace;
  workspace.Feed(feeds);
  int64_t bytes = 0;
  for (const StepTime& step : Runner(net, options()).Profile(workspace)) bytes += step.bytes;
  EXPECT_EQ(bytes / feeds.at("x").bytes(), 8);
}

// tf32 would lose the last bit of each factor.
TEST_P(GpuLayersTest, Float32IsTrueByDefault) {
  for (const GpuLayer& layer : kCases) {
    NamedTensors feeds = Operands(layer, kFloat32);
    float* x = feeds["x"].data<float>();
    std::for_each(x, x + feeds["x"].size(), [](float& value) { value *= 4097; });
    ExpectAsOnCpu(Alone(layer), feeds);
    if (layer.type.starts_with("Conv")) ExpectAsOnCpu(WithGradients(layer), feeds);
  }
}

TEST_P(GpuLayersTest, ThreadsShareANet) {
  const Net net = WithEpilogues(kCases[0]);
  const NamedTensors weights = Operands(kCases[0], kFloat32);
  Workspace workspace;
  for (const char* name : {"w", "b"}) workspace.Feed(name, weights.at(name));
  const Predictor predictor(std::move(workspace), net, options());
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    NamedTensors feeds = weights;
    feeds["x"] = SmallIntegers(kCases[0].x);
    threads.emplace_back([&, x = feeds["x"], y = Expected(net, feeds)] {
      for (int run = 0; run < 20; ++run)
        EXPECT_TRUE(Same(predictor.Run({{"x", x}}).at("y"), y, {}));
    });
  }
}

DOPPIO_TEST_ON(std::vector{Target{kCuda}}, GpuLayersTest);

}  // namespace
}  // namespace doppio::test
