#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Rows = OperatorTest;
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Rows);
using Normalization = OperatorTest;
DOPPIO_TEST_ON(Devices(), Normalization);

Tensor Waves(const TensorSpec& spec, Real center = 0) {
  return Generate(spec,
                  [=](int64_t i) { return center + 3 * std::sin(static_cast<double>(i * i)); });
}

Tolerance Within(DType dtype, double ulps, bool also_absolute) {
  // A half is computed in float32, and rounded once.
  const double error = static_cast<double>(Ulp(dtype, 1)) * (kHalfTypes.contains(dtype) ? 1 : ulps);
  return {.relative = error,
          .absolute = also_absolute ? error : static_cast<double>(Ulp(dtype, 0))};
}

// Short and long rows, on either side of each size at which a kernel changes its way.
std::vector<TensorSpec> Matrices() {
  std::vector<TensorSpec> specs = {
      {kFloat32, {2, 16389}}, {kFloat32, {1, 40000}}, {kFloat64, {3, 67}}};
  for (const int64_t columns : {1, 3, 16, 17, 128, 515, 1024})
    specs.push_back({kFloat32, {35, columns}});
  for (const DType half : kHalfTypes.members()) {
    for (const int64_t columns : {67, 768}) specs.push_back({half, {3, columns}});
  }
  return specs;
}

Tensor SoftmaxOf(const Tensor& x) {
  Reals values = Values(x);
  for (auto at = values.begin(); at != values.end(); at += x.shape()[1]) {
    const std::span row(at, x.shape()[1]);
    const Real highest = std::ranges::max(row);
    for (Real& value : row) value = std::exp(value - highest);
    const Real sum = std::reduce(row.begin(), row.end());
    for (Real& value : row) value /= sum;
  }
  return Make(x.spec(), values);
}

// Y, the means and the deviations of runs of `count` elements. Coefficients change each `repeat`.
struct Standardized {
  Standardized(const Tensor& x, int64_t count, const Tensor& gamma, const Tensor& beta,
               int64_t repeat) {
    Reals values = Values(x);
    for (auto at = values.begin(); at != values.end(); at += count) {
      const std::span run(at, count);
      means.push_back(std::reduce(run.begin(), run.end()) / count);
      for (Real& value : run) value -= means.back();
      deviations.push_back(std::sqrt(std::inner_product(at, at + count, at, 0.0L) / count + 1e-5F));
      for (Real& value : run) value /= deviations.back();
    }
    const Reals gains = Values(gamma);
    const Reals shifts = Values(beta);
    y = Generate(x.spec(), [&](int64_t i) {
      return values[i] * gains[i / repeat % gamma.size()] + shifts[i / repeat % beta.size()];
    });
  }

  Tensor y;
  Reals means;
  Reals deviations;
};

TEST_P(Rows, Softmax) {
  for (const TensorSpec& spec : Matrices()) {
    const Tensor x = Waves(spec, 100);
    EXPECT_TRUE(Same(Apply("Softmax", {x}), SoftmaxOf(x), Within(spec.dtype, 16, false))) << spec;
  }
  const Tensor x = Waves({kFloat32, {4, 32}});
  const Tensor unaligned = LaidOut(Reshaped(x, {2, 2, 4, 8}), device(), 1);
  EXPECT_TRUE(Same(Apply("Softmax", {unaligned}, {{"axis", -2}}),
                   Reshaped(SoftmaxOf(x), {2, 2, 4, 8}), Within(kFloat32, 16, false)));
  EXPECT_EQ(Apply("Softmax", {Make({2, 0}, {})}).shape(), (Shape{2, 0}));
}

TEST_P(Rows, SoftmaxOfSpecialValues) {
  // One row for each value in the vector body, and one with it in the tail.
  for (const Real others : {Real{0}, -kInf}) {
    const Reals special = {-kInf, -1e4, -95, 3e38, kInf, kNaN};
    const Tensor x = Generate({kFloat32, {12, 37}}, [&](int64_t i) {
      return i % 37 == (i / 37 < 6 ? 2 : 36) ? special[i / 37 % 6] : others;
    });
    EXPECT_TRUE(Same(Apply("Softmax", {x}), SoftmaxOf(x), Within(kFloat32, 16, false)));
  }
}

TEST_P(Rows, OfAMatrixLargerThanTheCaches) {
  const Tensor x = Waves({kFloat32, {7, 131}});
  const auto repeated = [](const Tensor& rows) {
    return rows.View({kFloat32, {4600, 7, 131}}, {0, 131, 1}).Clone();
  };
  for (const char* type : {"Softmax", "LayerNorm"}) {
    const Tensor y = Apply(type, {repeated(x)}, {{"axis", 2}}).To(kCpu);
    const Tensor expected = repeated(Apply(type, {x}).To(kCpu));
    EXPECT_EQ(std::memcmp(y.raw_data(), expected.raw_data(), y.spec().bytes()), 0) << type;
  }
}

TEST_P(Rows, LayerNorm) {
  for (const TensorSpec& spec : Matrices()) {
    SCOPED_TRACE(spec);
    const Tensor x = Waves(spec, 1);
    const int64_t columns = spec.shape[1];
    const Tensor gamma = Waves({spec.dtype, {columns}}, 1);
    const Tensor beta = Waves({spec.dtype, {columns}}, -2);
    const Tolerance tolerance = Within(spec.dtype, 32, true);
    const Standardized expected(x, columns, gamma, beta, 1);
    const Tensors outputs =
        RunAll("LayerNorm", {x, gamma, beta}, 3, {{"elementwise_affine", true}});
    const TensorSpec statistic = {spec.dtype, {spec.shape[0], 1}};
    EXPECT_TRUE(Same(outputs[0], expected.y, tolerance));
    EXPECT_TRUE(Same(outputs[1], Make(statistic, expected.means), tolerance));
    EXPECT_TRUE(Same(outputs[2], Make(statistic, expected.deviations), tolerance));
    EXPECT_TRUE(Same(Apply("LayerNorm", {x}),
                     Standardized(x, columns, Make({1}, {1}), Make({1}, {0}), 1).y, tolerance));
  }
  EXPECT_EQ(Values(RunAll("LayerNorm", {Make({2, 0}, {})}, 2)[1]), (Reals{0, 0}));
}

TEST_P(Rows, ALargeMeanDoesNotDrownTheVariance) {
  const Tensor x = Generate({kFloat32, {1, 1, 64}}, [](int64_t i) { return 65536 + i % 2 * 2; });
  const Tensor signs = Generate(x.spec(), [](int64_t i) { return i % 2 * 2 - 1; });
  const Arguments exact = {{"epsilon", 0.0F}};
  EXPECT_TRUE(Same(Apply("LayerNorm", {x}, exact), signs));
  EXPECT_TRUE(Same(Apply("InstanceNorm", {x, Make({1}, {1}), Make({1}, {0})}, exact), signs));
}

TEST_P(Normalization, GroupsOfChannelsInEveryLayout) {
  for (const auto& [dtype, groups] : {std::pair{kFloat32, 2}, std::pair{kFloat16, 6}}) {
    const std::string type = groups == 6 ? "InstanceNorm" : "GroupNorm";
    SCOPED_TRACE(type);
    Arguments arguments = groups == 6 ? Arguments{} : Arguments{{"group", groups}};
    const Tensor x = Waves({dtype, {2, 6, 4, 5}}, 1);
    const Tensor gamma = Waves({dtype, {6}}, 1);
    const Tensor beta = Waves({dtype, {6}}, -2);
    const Tolerance tolerance = Within(dtype, 32, true);
    Standardized expected(x, 120 / groups, gamma, beta, 20);
    for (Real& deviation : expected.deviations) deviation = 1 / deviation;
    for (const Tensor& input : {x, LaidOut(x, device(), 0, {120, 1, 30, 6})}) {
      const Tensors outputs = RunAll(type, {input, gamma, beta}, 3, arguments);
      EXPECT_TRUE(Same(outputs[0], expected.y, tolerance));
      EXPECT_TRUE(Same(outputs[1], Make({dtype, {2, groups}}, expected.means), tolerance));
      EXPECT_TRUE(Same(outputs[2], Make({dtype, {2, groups}}, expected.deviations), tolerance));
    }
    arguments["order"] = "NHWC";
    const auto nhwc = [](const Tensor& t) {
      return t.View({t.dtype(), {2, 20, 6}}, {120, 1, 20}).Clone();
    };
    EXPECT_TRUE(Same(Apply(type, {nhwc(x), gamma, beta}, arguments), nhwc(expected.y), tolerance));
  }
}

TEST_P(Normalization, LocalResponse) {
  const Tensor x = Waves({kFloat32, {2, 6, 4, 5}});
  const Reals values = Values(x);
  for (const auto& window : {std::pair{5, 0.75F}, std::pair{2, 0.5F}, std::pair{21, 0.6F}}) {
    const auto [size, beta] = window;
    const Tensor scale = Generate({kFloat64, x.shape()}, [&, size = size](int64_t i) {
      Real sum = 0;
      for (int64_t shift = -(size - 1) / 2; shift <= size / 2; ++shift) {
        const int64_t channel = i / 20 % 6 + shift;
        if (0 <= channel && channel < 6) sum += values[i + shift * 20] * values[i + shift * 20];
      }
      return 2 + sum / 4 / size;
    });
    const Tensor y = Map(kFloat32, {x, scale}, [beta = beta](const Reals& v) {
      return v[0] / std::pow(static_cast<double>(v[1]), double{beta});
    });
    for (const Tensor& input : {x, LaidOut(x, device(), 0, {120, 1, 30, 6})}) {
      const Tensors outputs = RunAll(
          "LRN", {input}, 2, {{"size", size}, {"alpha", 0.25F}, {"beta", beta}, {"bias", 2.0F}});
      EXPECT_TRUE(Same(outputs[0], y, Within(kFloat32, 8, false))) << size;
      EXPECT_TRUE(Same(outputs[1], scale.Cast(kFloat32), Within(kFloat32, 8, false))) << size;
    }
  }
}

TEST_P(Normalization, SmallLayers) {
  EXPECT_TRUE(Same(Apply("Normalize", {Make({3, 2}, {3, -4, 0, 0, 0x3p100, 0x4p100})}),
                   Make({3, 2}, {0.6L, -0.8L, 0, 0, 0.6L, 0.8L})));
  const Tensor x = Make({2, 1, 2}, {1, 2, 3, 4});
  EXPECT_TRUE(Same(Apply("ElementwiseLinear", {x, Make({2}, {2, 3}), Make({2}, {1, -1})}),
                   Make({2, 1, 2}, {3, 5, 7, 11})));
  EXPECT_TRUE(Same(Apply("DotProduct", {x, x}), Make({2}, {5, 25})));
  EXPECT_TRUE(Same(Apply("DotProduct", {Make({2}, {1, 2}), Make({2}, {3, 4})}), Make({2}, {3, 8})));
}

TEST_P(Normalization, DropoutKeepsTheMeanAndDrawsAnewEachRun) {
  const Tensor x = Waves({kFloat32, {10000}}, 5);
  EXPECT_TRUE(Same(Apply("Dropout", {x}, {{"is_test", true}}), x));
  EXPECT_EQ(Values(Apply("Dropout", {x}, {{"ratio", 1.0F}})), Reals(10000, 0));

  Net net;
  net.Add("Dropout", {"X"}, {"Y", "mask"}, {{"ratio", 0.75F}});
  Runner runner(net, options());
  Workspace workspace;
  workspace.Feed("X", x);
  Reals earlier;
  for (int run = 0; run < 3; ++run) {
    runner.Run(workspace);
    const Tensor mask = workspace.Fetch("mask").To(kCpu);
    const Reals kept = Values(mask);
    EXPECT_NEAR(static_cast<double>(std::ranges::count(kept, 1)), 2500, 200);
    EXPECT_TRUE(Same(workspace.Fetch("Y"),
                     Map(kFloat32, {x, mask}, [](const Reals& v) { return v[0] * v[1] * 4; })));
    EXPECT_NE(kept, earlier);
    earlier = kept;
  }
}

}  // namespace
}  // namespace doppio::test
