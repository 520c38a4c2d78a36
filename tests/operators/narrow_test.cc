// Products and convolutions on integers, and on weights that stay narrow.

#include <cmath>
#include <random>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Tensor Drawn(const TensorSpec& spec, int low, int high, Real unit = 1) {
  std::mt19937 random(spec.size() + high);
  return Generate(spec,
                  [&](int64_t) { return std::uniform_int_distribution(low, high)(random) * unit; });
}

Tensor AnyBytes(DType dtype, const Shape& shape) {
  return Drawn({dtype, shape}, static_cast<int>(Lowest(dtype)), static_cast<int>(Highest(dtype)));
}
Tensor Absent() { return Tensor({kInt64, {0}}); }

// x [M, K] times the transpose of the weights [O, K].
Tensor PlainProduct(DType dtype, const Reals& x, int64_t depth, int64_t outputs,
                    const std::function<Real(int64_t, int64_t)>& weight) {
  return Generate({dtype, {std::ssize(x) / depth, outputs}}, [&](int64_t at) {
    Real sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += x[at / outputs * depth + k] * weight(at % outputs, k);
    return sum;
  });
}

Reals Less(Reals values, Real zero) {
  for (Real& value : values) value -= zero;
  return values;
}

class NarrowTest : public OperatorTest {
 protected:
  // All but input 0 are weights.
  static Predictor Loaded(std::vector<Operator> operators, const NamedTensors& tensors) {
    Workspace weights;
    weights.Feed(tensors);
    return Predictor(std::move(weights),
                     {.operators = std::move(operators), .external_outputs = {"y"}}, options());
  }

  static Tensor Result(const Predictor& predictor, const Tensor& x) {
    return predictor.Run({{"x", x}}).at("y").To(kCpu);
  }
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), NarrowTest);

TEST_P(NarrowTest, IntegerProductsAreExactForEitherKindOfByte) {
  for (const auto& [rows, depth, outputs] :
       {std::array<int64_t, 3>{1, 576, 80}, {7, 33, 5}, {130, 64, 67}}) {
    for (const auto& [x_type, w_type] : {std::pair{kUInt8, kInt8}, {kInt8, kUInt8}}) {
      const Tensor x = AnyBytes(x_type, {rows, depth});
      const Tensor w = AnyBytes(w_type, {depth, outputs});
      const Tensor w_zeros = AnyBytes(w_type, {outputs});
      const auto weight = [n = outputs, ws = Values(w), zs = Values(w_zeros)](
                              int64_t o, int64_t k) { return ws[k * n + o] - zs[o]; };
      EXPECT_TRUE(Same(
          Apply("QuantizedMatMul", {x, Absent(), Make({x_type, {}}, {99}), w, Absent(), w_zeros}),
          PlainProduct(kInt32, Less(Values(x), 99), depth, outputs, weight)));
    }
  }
}

TEST_P(NarrowTest, SumsThatPassInt32AreStillExactOnceScaled) {
  constexpr int64_t kDepth = 1 << 16;
  const auto full = [](const Shape& shape) {
    return Generate({kUInt8, shape}, [](int64_t) { return 255; });
  };
  EXPECT_TRUE(Same(Apply("QuantizedMatMul", {full({1, kDepth}), Make(Shape{}, {1}), Absent(),
                                             full({kDepth, 1}), Make(Shape{}, {0x1p-16})}),
                   Make({1, 1}, {255 * 255})));
}

TEST_P(NarrowTest, IntegerConvolutionsAreThoseOfTheRealNumbers) {
  for (const auto& [channels, outputs, group] :
       {std::array<int64_t, 3>{3, 20, 1}, {32, 70, 1}, {32, 16, 2}, {19, 19, 19}}) {
    const Tensor x = AnyBytes(kUInt8, {2, channels, 9, 7});
    const Tensor w = AnyBytes(kInt8, {outputs, channels / group, 3, 2});
    const Tensor bias = Drawn({kInt32, {outputs}}, -999, 999);
    const Arguments window = {
        {"group", group}, {"pads", Ints{1, 0, 2, 1}}, {"strides", Ints{2, 1}}};
    const Tensor sums =
        RunOperator({.type = "Conv", .arguments = window},
                    {Make({kFloat64, x.shape()}, Less(Values(x), 7)),
                     Make({kFloat64, w.shape()}, Less(Values(w), -3)), bias.Cast(kFloat64)},
                    1)[0];
    Tensors inputs = {x,   Make(Shape{}, {0.25}), Make({kUInt8, {}}, {7}),
                      w,   Make(Shape{}, {0.5}),  Make({kInt8, {}}, {-3}),
                      bias};
    EXPECT_TRUE(Same(Apply("QuantizedConv", inputs, window),
                     Map(kFloat32, {sums}, [](const Reals& sum) { return sum[0] / 8; }), {}));
    inputs.insert(inputs.end(), {Make(Shape{}, {64}), Make({kInt8, {}}, {5})});
    EXPECT_TRUE(
        Same(Apply("QuantizedConv", inputs, window), Map(kInt8, {sums}, [](const Reals& sum) {
               return std::clamp<Real>(std::nearbyint(sum[0] / 512) + 5, -128, 127);
             })));
  }
}

// Small integers and powers of two keep every sum exact, in any order.
TEST_P(NarrowTest, BlocksOfCodesAreTheWeightsThatTheyStandFor) {
  for (const auto& [bits, depth, block, outputs] :
       {std::array<int64_t, 4>{4, 1056, 32, 83}, {8, 80, 16, 17}, {4, 37, 6, 3}, {2, 48, 16, 64}}) {
    const int64_t blocks = (depth + block - 1) / block;
    const int most = (1 << bits) - 1;
    const Tensor codes = Drawn({kUInt8, {outputs, depth}}, 0, most);
    const Tensor zeros = Drawn({kUInt8, {outputs, blocks}}, 0, most);
    const Tensor scales = Drawn({kFloat32, {outputs, blocks}}, -4, 4, 0.25);
    const Predictor layer = Loaded({{"BlockQuantizedFC",
                                     {"x", "w", "s", "z"},
                                     {"y"},
                                     {{"bits", bits}, {"block_size", block}}}},
                                   {{"w", codes}, {"s", scales}, {"z", zeros}});
    const auto weight = [k_size = depth, size = block, blocks, ws = Values(codes),
                         zs = Values(zeros), ss = Values(scales)](int64_t o, int64_t k) {
      return (ws[o * k_size + k] - zs[o * blocks + k / size]) * ss[o * blocks + k / size];
    };
    for (const int64_t rows : {0, 1, 3, 21}) {
      const Tensor x = Drawn({kFloat32, {rows, depth}}, -3, 3);
      EXPECT_TRUE(
          Same(Result(layer, x), PlainProduct(kFloat32, Values(x), depth, outputs, weight), {}))
          << bits << " bits, " << rows << " rows";
    }
  }
}

TEST_P(NarrowTest, PackedCodesHaveTheirZeroHalfwayAndJoinTheirSiblings) {
  const Tensor bytes = AnyBytes(kUInt8, {32, 32});
  const Arguments packed = {{"bits", 4}, {"block_size", 32}, {"packed", true}};
  for (const DType dtype : {kFloat32, kFloat16}) {
    const Predictor layers =
        Loaded({{"BlockQuantizedFC", {"x", "w", "s"}, {"a"}, packed},
                {"BlockQuantizedFC", {"x", "w", "t"}, {"b"}, packed},
                {"Sub", {"a", "b"}, {"y"}}},
               {{"w", bytes}, {"s", Make({dtype, {}}, {2})}, {"t", Make({dtype, {}}, {1})}});
    const auto weight = [ws = Values(bytes)](int64_t o, int64_t k) {
      return (static_cast<int>(ws[o * 32 + k / 2]) >> (k % 2 * 4) & 15) - 8;
    };
    for (const int64_t rows : {1, 12, 20}) {
      const Tensor x = Drawn({dtype, {rows, 64}}, -1, 1);
      EXPECT_TRUE(Same(Result(layers, x), PlainProduct(dtype, Values(x), 64, 32, weight), {}));
    }
  }
}

TEST_P(NarrowTest, WeightsInHalvesServeFloat32) {
  for (const DType dtype : {kFloat16, kBFloat16}) {
    const Tensor w = Drawn({dtype, {70, 592}}, -99, 99, 0.125);
    const Predictor layer = Loaded({{"FC", {"x", "w"}, {"y"}}}, {{"w", w}});
    for (const int64_t rows : {1, 2, 30}) {
      const Tensor x = Drawn({kFloat32, {rows, 592}}, -9, 9);
      EXPECT_TRUE(
          Same(Result(layer, x),
               PlainProduct(kFloat32, Values(x), 592, 70,
                            [ws = Values(w)](int64_t o, int64_t k) { return ws[o * 592 + k]; }),
               {}));
    }
  }
}

TEST_P(NarrowTest, ARowHasTheSameBitsAloneAndInABatch) {
  const Predictor layer =
      Loaded({{"BlockQuantizedFC",
               {"x", "w", "s"},
               {"y"},
               {{"bits", 4}, {"block_size", 32}, {"packed", true}}}},
             {{"w", AnyBytes(kUInt8, {50, 528})}, {"s", RandomTensor({50, 33})}});
  const Tensor x = RandomTensor({5, 1056});
  EXPECT_TRUE(Same(Result(layer, x.View({kFloat32, {1, 1056}}, {})),
                   Result(layer, x).View({kFloat32, {1, 50}}, {})));
}

TEST_P(NarrowTest, RefusesOperandsThatDoNotFit) {
  const Tensor x = RandomTensor({2, 64});
  EXPECT_ERROR(Apply("BlockQuantizedFC", {x, AnyBytes(kUInt8, {3, 40}), Make(Shape{}, {1})},
                     {{"bits", 4}, {"packed", true}}),
               "W does not fit");
  EXPECT_ERROR(Apply("BlockQuantizedFC", {x, AnyBytes(kInt8, {3, 64}), RandomTensor({3, 3})},
                     {{"block_size", 32}}),
               "2 for each of 3 outputs");
  EXPECT_ERROR(Apply("QuantizedMatMul", {AnyBytes(kUInt8, {2, 2}), Make(Shape{}, {1}), Absent(),
                                         AnyBytes(kInt8, {2, 2})}),
               "scales of both");
}

}  // namespace
}  // namespace doppio::test
