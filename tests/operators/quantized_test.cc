#include <algorithm>
#include <cmath>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

// The scale and zero point of the element at a row-major position.
std::pair<float, int32_t> ParametersAt(const TensorSpec& spec, int64_t position) {
  const auto& [scales, zero_points, axis] = spec.quantization;
  const int64_t slice =
      axis < 0 ? 0 : position / ContiguousStrides(spec.shape)[axis] % spec.shape[axis];
  return {scales[slice], zero_points[slice]};
}

Tensor Quantized(const Tensor& x, DType dtype, const Quantization& quantization) {
  const TensorSpec spec = {dtype, x.shape(), quantization};
  const Reals values = Values(x);
  return Generate(spec, [&](int64_t i) -> Real {
    const auto [scale, zero_point] = ParametersAt(spec, i);
    const Real steps = std::rint(static_cast<float>(values[i]) * (1 / scale));
    if (std::isnan(steps)) return zero_point;
    return std::clamp(steps + zero_point, Lowest(dtype), Highest(dtype));
  });
}

Tensor Dequantized(const Tensor& q) {
  const Reals values = Values(q);
  return Generate({kFloat32, q.shape()}, [&](int64_t i) {
    const auto [scale, zero_point] = ParametersAt(q.spec(), i);
    return static_cast<float>(values[i] - zero_point) * scale;
  });
}

Tensor Clamped(const Tensor& x, Real low, Real high) {
  return Map(kFloat32, {x}, [&](const Reals& v) { return std::clamp(v[0], low, high); });
}

const Shape kShape = {2, 3, 67};
const Quantization kWhole = {{0.1F}, {100}};
const Quantization kBySlice = {{0.5F, 0.03F, 7}, {0, 17, 127}, 1};
const Quantization kOutput = {{0.3F}, {20}};
const Arguments kOutputArgs = {{"Y_scale", 0.3}, {"Y_zero_point", 20}};

using Quantize = OperatorTest;
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Quantize);

TEST_P(Quantize, FromEveryFloatToEveryQuantizedDType) {
  for (const DType from : kFloatTypes.members()) {
    const Tensor x = Sample({from, kShape});
    for (const DType to : kQuantizedTypes.members()) {
      Arguments arguments = kOutputArgs;
      arguments["dtype"] = std::string(Name(to));
      EXPECT_TRUE(Same(Apply("Quantize", {x}, arguments), Quantized(x, to, kOutput))) << from << to;
    }
  }
}

TEST_P(Quantize, WithOneScaleASlice) {
  const Tensor x = Sample({kFloat32, kShape});
  for (const DType dtype : kQuantizedTypes.members()) {
    const Arguments arguments = {{"Y_scale", kBySlice.scales},
                                 {"Y_zero_point", Ints{0, 17, 127}},
                                 {"axis", -2},
                                 {"dtype", std::string(Name(dtype))}};
    EXPECT_TRUE(Same(Apply("Quantize", {x}, arguments), Quantized(x, dtype, kBySlice))) << dtype;
  }
  EXPECT_TRUE(Same(Apply("Quantize", {x}, {{"Y_scale", Floats{1, 2}}, {"axis", 0}}),
                   Quantized(x, kQUInt8, {{1, 2}, {0, 0}, 0})));
}

TEST_P(Quantize, TiesGoToEvenInTheBodyAndTheTail) {
  for (int64_t n = 1; n <= 130; ++n) {
    EXPECT_EQ(Values(Apply("Quantize", {Make({n}, Reals(n, 2.5))}, {{"Y_zero_point", 1}})),
              Reals(n, 3));
  }
}

TEST_P(Quantize, DequantizeAndReluReadEveryKindOfTensor) {
  for (const DType dtype : kQuantizedTypes.members()) {
    for (const Quantization& quantization : {kWhole, kBySlice}) {
      const Tensor q = Sample({dtype, kShape, quantization});
      const Reals stored = Values(q);
      const auto clamped = [&](Real cap) {
        const Tensor top = Generate({kFloat32, kShape}, [&](int64_t) { return cap; });
        const Reals highest = Values(Quantized(top, dtype, quantization));
        return Generate(q.spec(), [&](int64_t i) {
          return std::clamp<Real>(stored[i], ParametersAt(q.spec(), i).second, highest[i]);
        });
      };
      EXPECT_TRUE(Same(Apply("Dequantize", {q}), Dequantized(q))) << dtype;
      EXPECT_TRUE(Same(Apply("Dequantize", {Scattered(q, device())}), Dequantized(q))) << dtype;
      EXPECT_TRUE(Same(ApplyInPlace("QuantizedRelu", {q}, 0), clamped(kInf))) << dtype;
      EXPECT_TRUE(Same(Apply("QuantizedRelu6", {q}), clamped(6))) << dtype;
      EXPECT_TRUE(Same(Apply("Copy", {q}), q)) << dtype;
    }
  }
}

TEST_P(Quantize, AddsWithBroadcasts) {
  const std::pair<Shape, Quantization> seconds[] = {
      {kShape, kOutput}, {{67}, kWhole}, {{1, 3, 1}, kBySlice}, {{0, 1, 1, 1}, kWhole}};
  for (const DType dtype : kQuantizedTypes.members()) {
    const Tensor a = Sample({dtype, kShape, kWhole}, 1);
    for (const auto& [shape, quantization] : seconds) {
      const Tensor b = Sample({dtype, shape, quantization}, 2);
      const Tensor sum = Map(kFloat32, {Dequantized(a), Dequantized(b)},
                             [](const Reals& x) { return x[0] + x[1]; });
      EXPECT_TRUE(Same(Apply("QuantizedAdd", {a, b}, kOutputArgs), Quantized(sum, dtype, kOutput)))
          << b.spec();
      EXPECT_TRUE(Same(Apply("QuantizedAddRelu", {LaidOut(a, device(), 1), b}, kOutputArgs),
                       Quantized(Clamped(sum, 0, kInf), dtype, kOutput)))
          << b.spec();
    }
  }
}

TEST_P(Quantize, ABroadcastAtAnAxisMovesTheScalesWithIt) {
  const Tensor a = Make({kQUInt8, {2, 2}, {{1}, {0}}}, {0, 1, 2, 3});
  const Tensor b = Make({kQUInt8, {2}, {{10, 100}, {0, 1}, 0}}, {2, 2});
  EXPECT_EQ(Values(Apply("QuantizedAdd", {a, b}, {{"broadcast", 1}, {"axis", 0}})),
            (Reals{20, 21, 102, 103}));
}

TEST_P(Quantize, SaturatesAndCapsThroughout) {
  const auto repeated = [](const Reals& values) {
    return Generate({kQUInt8, {68}, kWhole}, [&](int64_t i) { return values[i % 4]; });
  };
  EXPECT_TRUE(Same(Apply("QuantizedRelu6", {repeated({0, 110, 200, 255})}),
                   repeated({100, 110, 160, 160})));
  const Tensor q = Make({kQUInt8, {2}, {{1}, {128}}}, {100, 250});
  EXPECT_EQ(Values(Apply("QuantizedAddRelu", {q, q}, {{"Y_zero_point", 128}})), (Reals{128, 255}));
}

TEST_P(Quantize, Caffe2sSpellingsAgree) {
  const Tensor x = Sample({kFloat32, kShape});
  const Tensor a = Sample({kQUInt8, kShape, kWhole}, 1);
  const Tensor b = Sample({kQUInt8, kShape, kOutput}, 2);
  EXPECT_TRUE(Same(Apply("Int8Quantize", {x}, kOutputArgs), Quantized(x, kQUInt8, kOutput)));
  EXPECT_TRUE(Same(Apply("Int8Dequantize", {a}), Dequantized(a)));
  for (const std::string relu : {"", "Relu"}) {
    const Tensor expected = Apply("QuantizedAdd" + relu, {a, b}, kOutputArgs);
    EXPECT_TRUE(Same(Apply("Int8Add" + relu, {a, b}, kOutputArgs), expected));
    EXPECT_TRUE(Same(Apply("Int8Sum" + relu, {a, b}, kOutputArgs), expected));
  }
  EXPECT_TRUE(Same(Apply("Int8Relu", {a}), Apply("QuantizedRelu", {a})));
  EXPECT_TRUE(Same(Apply("Int8Relu", {b}, kOutputArgs), Apply("QuantizedRelu", {b})));
  EXPECT_TRUE(Same(Apply("Int8Relu", {a}, kOutputArgs),
                   Quantized(Clamped(Dequantized(a), 0, kInf), kQUInt8, kOutput)));
}

TEST_P(Quantize, WhereChoosesStoredIntegers) {
  const TensorSpec spec = {kQInt8, {2}, {{1, 2}, {3, 4}, 0}};
  EXPECT_TRUE(
      Same(Apply("Where", {Make({kBool, {2}}, {1, 0}), Make(spec, {5, 6}), Make(spec, {7, 8})}),
           Make(spec, {5, 8})));
}

}  // namespace
}  // namespace doppio::test
