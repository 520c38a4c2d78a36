// runtime/testing.h, as the author of an operator uses it.

#include <gmock/gmock.h>

#include <cmath>
#include <tuple>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(CheckOperator, PassesARightOperatorOnEveryDevice) {
  const std::vector<Device> devices =
      CheckOperator("Sub", {RandomTensor({3, 1, 67}), RandomTensor({5, 1})},
                    Elementwise([](float a, float b) { return a - b; }));
  EXPECT_EQ(devices.size(), WhyUnavailable(kCuda).empty() ? 2U : 1U);
}

TEST(CheckOperator, TakesArgumentsAndATolerance) {
  const Tensors x = {RandomTensor({kOddSize})};
  const Reference elu = Elementwise([](float v) { return v > 0 ? v : 2 * (std::exp(v) - 1); });
  EXPECT_NO_THROW(CheckOperator("Elu", x, elu, {{{"alpha", 2.0}}, {.absolute = 1e-6}}));
  EXPECT_THROW(CheckOperator("Elu", x, elu, {.tolerance = {.absolute = 1e-6}}), Error);
}

TEST(CheckOperator, FindsAWrongGradient) {
  RegisterOperators([](Registry& registry) {
    registry.Add(
        Schema("SquareWithAWrongSlope")
            .Input("X")
            .Output("Y")
            .Pointwise([](const OpContext&, const Exprs& in) { return Exprs{in[0] * in[0]}; })
            .Gradient([](Backward& b) {
              b.Add("Mul", {b.input(0), b.output_gradient(0)}, {b.input_gradient(0)});
            }));
  });
  const Tensors x = {RandomTensor({5, 9})};
  const Reference square = Elementwise([](float v) { return v * v; });
  EXPECT_THAT([&] { CheckOperator("SquareWithAWrongSlope", x, square); },
              ThrowsMessage<Error>(HasSubstr("the gradient from output 0 to input 0")));
  EXPECT_NO_THROW(CheckOperator("SquareWithAWrongSlope", x, square, {.gradients = false}));
  EXPECT_NO_THROW(CheckOperator("Abs", {Make({3}, {0, 1e-4, -2})},
                                Elementwise([](float v) { return std::abs(v); })));
}

// Registers an expression of two inputs, and holds it to `reference` and to its own slopes.
template <class Expression>
void CheckExpression(const std::string& type, Expression /*expression*/, const Tensors& inputs,
                     const Tensor& expected) {
  static const std::string kType = type;
  RegisterOperators([](Registry& registry) {
    registry.Add(Schema(kType).Input("A").Input("B").Output("Y").Expression(
        [](const OpContext&, const Exprs& in) { return Exprs{Expression()(in[0], in[1])}; }));
  });
  CheckOperator(type, inputs, [&](const Tensors&) { return Tensors{expected}; },
                {.tolerance = {.relative = 1e-6}});
}

TEST(CheckOperator, PassesTheGradientsOfIndexedLoadsAndShapes) {
  const Tensor x = Make({2, 3}, {1, 2, 3, 4, 5, 6});
  CheckExpression(
      "PickColumns", [](const Expr& a, const Expr& b) { return TakeAlong(a * a, {1}, {b}); },
      {x, Tensor::From<int32_t>({2, 2}, {2, 2, 0, 1})}, Make({2, 2}, {9, 9, 16, 25}));
  CheckExpression(
      "TurnAndRegroup",
      [](const Expr& a, const Expr& b) { return Reshape(Transpose(a, {1, 0}), {2, 3}) * b; },
      {x, x}, Make({2, 3}, {1, 8, 6, 20, 15, 36}));
  CheckExpression(
      "RootOfPositives",
      [](const Expr& a, const Expr& b) { return Where(a > 0, Sqrt(a), b) / ReduceMean(b, {0}); },
      {Make({2}, {-4, 4}), Make({2}, {1, 3})}, Make({2}, {0.5, 1}));
}

TEST(CheckOperator, NamesTheDeviceOutputElementAndBothValues) {
  RegisterOperators([](Registry& registry) {
    registry.Add(Schema("HalfAndSign")
                     .Input("X")
                     .Output("Y")
                     .Output("negative")
                     .Pointwise([](const OpContext&, const Exprs& in) {
                       return Exprs{in[0] / 2, in[0] < 0};
                     }));
  });
  const Tensors x = {Make({2, 2}, {1, -2, 0, 3})};
  EXPECT_NO_THROW(CheckOperator("HalfAndSign", x,
                                Elementwise([](float v) { return std::tuple(v / 2, v < 0); })));
  const Reference wrong = Elementwise([](float v) { return std::tuple(v / 2, v <= 0); });
  EXPECT_THAT([&] { CheckOperator("HalfAndSign", x, wrong); },
              ThrowsMessage<Error>(
                  HasSubstr("HalfAndSign on cpu, output 1: element [1,0] is 0, and should be 1")));
}

TEST(Difference, SeesEachKindOfMismatch) {
  const auto one = [](Real value, DType dtype = kFloat32) { return Make({dtype, {1}}, {value}); };
  const Tolerance loose = {.relative = 10, .absolute = 10};
  EXPECT_EQ(Difference(one(kNaN), one(kNaN)), "");
  EXPECT_EQ(Difference(one(-0.0L), one(0)), "");
  EXPECT_EQ(Difference(one(1), one(2), loose), "");
  EXPECT_NE(Difference(one(-0.0L), one(0), {.signed_zeros = true}), "");
  EXPECT_NE(Difference(one(kNaN), one(1), loose), "");
  EXPECT_NE(Difference(one(1), one(kNaN), loose), "");
  EXPECT_NE(Difference(one(1), one(kInf), loose), "");
  EXPECT_NE(Difference(one(0x1p53L + 1, kInt64), one(0x1p53L, kInt64), loose), "");
  EXPECT_EQ(Difference(one(1 + 0x1p-23), one(1)), "element [0] is 1.00000012, and should be 1");
  EXPECT_EQ(Difference(one(1), one(1, kInt32)), "it is float32[1], and should be int32[1]");
  EXPECT_THAT(Difference(Make({kQInt8, {}, {{1}, {0}}}, {1}), Make({kQInt8, {}, {{2}, {0}}}, {1})),
              HasSubstr("scales"));
}

}  // namespace
}  // namespace doppio::test
