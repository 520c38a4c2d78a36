// The operators that came with ONNX, where its published tests are too small or too tame to tell.

#include <cmath>
#include <map>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

class OnnxOperatorTest : public OperatorTest {};

Tensor Int64s(const Shape& shape, const Reals& values) { return Make({kInt64, shape}, values); }
Tensor List(const Reals& values) { return Int64s({std::ssize(values)}, values); }

TEST_P(OnnxOperatorTest, InverseHyperbolicsHoldAtTheExtremes) {
  const std::map<std::string, Real (*)(Real)> functions = {
      {"Asinh", asinhl}, {"Acosh", acoshl}, {"Atanh", atanhl}};
  for (const DType dtype : {kFloat32, kFloat64}) {
    const Tensor x = Sample({dtype, {kOddSize}});
    const auto ulp = static_cast<double>(Ulp(dtype, 1));
    for (const auto& entry : functions) {
      EXPECT_TRUE(Same(Apply(entry.first, {x}),
                       Map(dtype, {x}, [&](const Reals& v) { return entry.second(v[0]); }),
                       {.relative = 4 * ulp, .absolute = static_cast<double>(Ulp(dtype, 0))}))
          << entry.first;
    }
  }
}

TEST_P(OnnxOperatorTest, RemaindersAndIntegerPowersAreExact) {
  for (const DType dtype : {kFloat16, kFloat32, kFloat64}) {
    const Tensors in = {Sample({dtype, {31, 1}}), Sample({dtype, {37}}, 1)};
    EXPECT_TRUE(Same(Apply("Remainder", in, {{"truncate", true}}),
                     Map(dtype, in, [](const Reals& v) { return std::fmod(v[0], v[1]); })));
  }
  EXPECT_TRUE(Same(Apply("Remainder", {List({-7, 7, 6, Lowest(kInt64)}), List({3, -3, -3, -1})}),
                   List({2, -2, 0, 0})));
  EXPECT_ERROR(Apply("Remainder", {List({1}), List({0})}), "zero");
  EXPECT_TRUE(Same(Apply("Power", {List({3, -1, -1, 2, 0, 0}), List({39, 1001, -2, -1, 0, 64})}),
                   List({4052555153018976267.0L, -1, 1, 0, 1, 0})));
}

TEST_P(OnnxOperatorTest, RunningSumsAndProductsOfEveryLength) {
  for (const int64_t size : {0, 1, 2, 7, 33}) {
    const TensorSpec spec = {kInt64, {size}};
    const Tensor x = Generate(spec, [](int64_t i) { return i + 1; });
    EXPECT_TRUE(Same(Apply("CumSum", {x}),
                     Generate(spec, [](int64_t i) { return (i + 1) * (i + 2) / 2; })));
    EXPECT_TRUE(Same(
        Apply("CumSum", {x}, {{"reverse", true}, {"exclusive", true}}),
        Generate(spec, [&](int64_t i) { return (size * (size + 1) - (i + 1) * (i + 2)) / 2; })));
    EXPECT_TRUE(Same(Apply("ReduceProd", {Generate(spec, [](int64_t) { return 3; })}),
                     List({std::pow(3.0L, size)})));
  }
  EXPECT_TRUE(Same(Apply("ReduceLogSumExp", {Make({3, 2}, {-kInf, -kInf, kInf, 0, 1000, 0})},
                         {{"axes", Ints{1}}}),
                   Make({3, 1}, {-kInf, kInf, 1000})));
}

TEST_P(OnnxOperatorTest, ScattersApplyRepeatedPlacesInOrder) {
  const Tensor places = Generate({kInt64, {kOddSize}}, [](int64_t i) { return i * i % 5 - 5; });
  const Tensor updates = Generate({kFloat32, {kOddSize}}, [](int64_t i) { return 1 / (i + 0.5L); });
  std::vector<float> sums(5);
  const std::vector<float> terms = updates.ToVector<float>();
  for (size_t i = 0; i < terms.size(); ++i) sums[i * i % 5] += terms[i];
  const Tensor zeros = Make({5}, Reals(5));
  EXPECT_TRUE(Same(Apply("ScatterElements", {zeros, places, updates}, {{"reduction", "add"}}),
                   Tensor::From({5}, sums)));
  EXPECT_ERROR(Apply("ScatterND", {zeros, Int64s({1, 1}, {5}), Make({1}, {1})}), "-5 to 4");
  EXPECT_ERROR(
      Apply("GatherElements", {Make({2, 2}, Reals(4)), Int64s({1, 1}, {2})}, {{"axis", 1}}),
      "-2 to 1");
}

TEST_P(OnnxOperatorTest, SlicesRangesAndPadsTakeAnyBounds) {
  const Tensor x = List({1, 2, 3});
  const Tensor lowest = List({Lowest(kInt64)});
  const Tensor highest = List({Highest(kInt64)});
  EXPECT_TRUE(
      Same(Apply("StridedSlice", {x, highest, lowest, List({}), List({-2})}), List({3, 1})));
  EXPECT_TRUE(Same(Apply("StridedSlice", {x, lowest, highest, List({}), highest}), List({1})));
  EXPECT_TRUE(Same(Apply("Range", {lowest, highest, highest}),
                   List({Lowest(kInt64), -1, Highest(kInt64) - 1})));
  EXPECT_ERROR(Apply("Range", {lowest, highest}), "too many");
  EXPECT_TRUE(Same(Apply("Pad", {x, List({5, 1})}, {{"mode", "reflect"}}),
                   List({2, 1, 2, 3, 2, 1, 2, 3, 2})));
  EXPECT_TRUE(Same(Apply("Pad", {x, List({-1, 3})}, {{"mode", "wrap"}}), List({2, 3, 2, 3, 2})));
}

TEST_P(OnnxOperatorTest, AWindowThatIsRoundedUpCountsOnlyTheGivenPadding) {
  const Arguments window = {
      {"kernel", 3}, {"stride", 2}, {"pad", 1}, {"legacy_pad", 5}, {"count_include_pad", true}};
  EXPECT_TRUE(Same(Apply("AveragePool", {Make({1, 1, 4}, {3, 6, 9, 12})}, window),
                   Make({1, 1, 3}, {3, 9, 6}), {.relative = 1e-6}));
}

TEST_P(OnnxOperatorTest, ARecurrentLayerStartsBackwardsFromEachLength) {
  const Tensor ones = Make({2, 1, 1}, {1, 1});
  const Tensors results = RunAll(
      "RNNLayer", {Make({3, 2, 1}, {1, 10, 2, 20, 4, 40}), ones, ones, List({}), List({3, 2})}, 2,
      {{"direction", "bidirectional"}, {"activations", Strings{"Relu", "Relu"}}});
  EXPECT_TRUE(Same(results[0], Make({3, 2, 2, 1}, {1, 10, 7, 30, 3, 30, 6, 20, 7, 0, 4, 0})));
  EXPECT_TRUE(Same(results[1], Make({2, 2, 1}, {7, 30, 7, 30})));
}

DOPPIO_TEST_ON(Devices(), OnnxOperatorTest);

}  // namespace
}  // namespace doppio::test
