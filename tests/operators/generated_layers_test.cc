// The GPU's generated layers, with programs before and after them, held to the CPU in float64.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

class GeneratedLayers : public TargetTest {
 protected:
  void Feed(const std::string& name, const Shape& shape, double limit = 1) {
    feeds_[name] = RandomTensor(shape, kFloat32, -limit, limit);
  }

  // Returns what Explain says. The error is relative to the largest result.
  std::string Check(const std::vector<Operator>& operators, DType dtype,
                    Precision precision = Precision::kFp32) {
    const Net net = {.operators = operators, .external_outputs = {"y"}};
    Workspace wide;
    Workspace own;
    for (const auto& [name, tensor] : feeds_) {
      own.Feed(name, tensor.Cast(dtype));
      wide.Feed(name, tensor.Cast(dtype).Cast(kFloat64));
    }
    Runner(net, {.optimize = false}).Run(wide);
    Runner runner(net, {.device = device(), .precision = precision});
    for (int run = 0; run < 3; ++run) runner.Run(own);
    const Reals expected = Values(wide.Fetch("y"));
    const Real largest = std::max(std::ranges::max(expected), -std::ranges::min(expected));
    const DType narrowest = precision == Precision::kFp32   ? dtype
                            : precision == Precision::kFp16 ? kFloat16
                                                            : kBFloat16;
    EXPECT_TRUE(Same(own.Fetch("y").Cast(kFloat64), wide.Fetch("y"),
                     {.absolute = static_cast<double>((narrowest == kFloat32 ? 16 : 3) *
                                                      Ulp(narrowest, 1) * largest)}))
        << dtype << " of " << feeds_.at("x").spec();
    return runner.Explain(own);
  }

 private:
  NamedTensors feeds_;
};

DOPPIO_TEST_ON(std::vector{Target{kCuda}}, GeneratedLayers);

std::vector<Operator> ThenSilu(Operator layer) {
  return {std::move(layer), {"Sigmoid", {"z"}, {"gate"}}, {"Mul", {"z", "gate"}, {"y"}}};
}

const std::vector<Operator> kGatedBlock = {
    {"RMSNorm", {"x", "gain"}, {"h"}}, {"FC", {"h", "w"}, {"a"}},
    {"FC", {"h", "u"}, {"b"}},         {"Sigmoid", {"a"}, {"s"}},
    {"Mul", {"s", "b"}, {"m"}},        {"FC", {"m", "v", "gain"}, {"z"}},
    {"Add", {"z", "x"}, {"sum"}},      {"Tanh", {"sum"}, {"y"}}};

TEST_P(GeneratedLayers, FewRowsTakeInTheirNormGateAndResidual) {
  for (const auto& [rows, width, hidden] : {std::array<int64_t, 3>{1, 584, 1552},
                                            {3, 72, 48},
                                            {8, 256, 1024},
                                            {13, 264, 496},
                                            {5, 4104, 32}}) {
    Feed("x", {rows, width});
    Feed("gain", {width});
    for (const char* name : {"w", "u"}) Feed(name, {hidden, width}, 2 / std::sqrt(width));
    Feed("v", {width, hidden}, 1 / std::sqrt(hidden));
    for (const DType dtype : {kFloat32, kFloat16, kBFloat16}) {
      EXPECT_THAT(Check(kGatedBlock, dtype),
                  testing::HasSubstr(width < 4096 ? "in 2 steps" : "in 3 steps"));
    }
  }
}

TEST_P(GeneratedLayers, LoweredPrecisionsLeaveOnlyHalvesBetweenTheProducts) {
  Feed("x", {40, 128});
  Feed("gain", {128});
  for (const char* name : {"w", "u"}) Feed(name, {256, 128}, 0.1);
  Feed("v", {128, 256}, 0.1);
  for (const Precision precision : {Precision::kFp16, Precision::kBf16}) {
    EXPECT_THAT(Check(kGatedBlock, kFloat32, precision),
                testing::AllOf(testing::HasSubstr("float16[40,512]"),
                               testing::Not(testing::HasSubstr("float32[40,256]"))));
  }
}

TEST_P(GeneratedLayers, AShallowProductRunsItsEpilogue) {
  for (const auto& [depth, outputs] : {std::pair{16, 96}, {40, 72}, {128, 264}}) {
    Feed("x", {8003, depth});
    Feed("w", {outputs, depth}, 0.3);
    Feed("b", {outputs});
    for (const DType dtype : kHalfTypes.members())
      EXPECT_THAT(Check(ThenSilu({"FC", {"x", "w", "b"}, {"z"}}), dtype),
                  testing::HasSubstr("generated"));
  }
}

TEST_P(GeneratedLayers, ADepthwiseConvolutionRunsItsEpilogue) {
  struct Depthwise {
    Shape x;
    Shape taps;
    Arguments arguments;
  };
  for (auto [x, taps, arguments] :
       std::vector<Depthwise>{{{9, 72, 56, 56}, {7, 7}, {{"pad", 3}}},
                              {{9, 72, 61, 67}, {3, 3}, {{"pads", Ints{0, 1, 2, 0}}}},
                              {{9, 40, 111, 113}, {5, 5}, {{"pad", 2}, {"stride", 2}}},
                              {{2, 19, 15, 17}, {3, 2}, {{"pad", 2}, {"dilation", 2}}},
                              {{3, 34, 500}, {31}, {{"pads", Ints{30, 0}}}}}) {
    taps.insert(taps.begin(), {x[1], 1});
    Feed("x", x);
    Feed("w", taps, 0.3);
    Feed("b", {x[1]});
    arguments["group"] = x[1];
    for (const DType dtype : {kFloat32, kFloat16})
      EXPECT_THAT(Check(ThenSilu({"Conv", {"x", "w", "b"}, {"z"}, arguments}), dtype),
                  testing::HasSubstr("generated"));
  }
}

}  // namespace
}  // namespace doppio::test
