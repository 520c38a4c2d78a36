// The exact pointwise operators, in every dtype. accuracy_test.cc has the others.

#include <algorithm>
#include <cmath>
#include <functional>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Function = std::function<Real(DType, const Reals&)>;

struct Case {
  std::string type;
  DTypeSet dtypes;
  Function reference;
  Arguments arguments{};
  bool gives_bool = false;
};

// Calls `function` on C++ numbers that round as the dtype is computed, or that hold it unwrapped.
template <class F>
Function Native(F function) {
  return [function](DType dtype, const Reals& x) -> Real {
    const Real a = x.front();
    const Real b = x.back();
    if (dtype == kFloat64) return function(double(a), double(b));
    if (kFloatTypes.contains(dtype)) return function(float(a), float(b));
    return static_cast<int64_t>(function(__int128_t(a), __int128_t(b)));
  };
}

template <class F>
Function Bitwise(F function) {
  return
      [function](DType, const Reals& x) -> Real { return function(int64_t(x[0]), int64_t(x[1])); };
}

Function Of(Real (*function)(Real)) {
  return [function](DType, const Reals& x) { return function(x[0]); };
}

constexpr auto kMax = [](auto a, auto b) { return a > b || std::isunordered(Real(a), 0) ? a : b; };
constexpr auto kMin = [](auto a, auto b) { return a < b || std::isunordered(Real(a), 0) ? a : b; };

std::vector<Case> BinaryCases() {
  constexpr DTypeSet kBits = kBoolType | kIntegerTypes;
  return {
      {"Add", kNumberTypes, Native(std::plus())},
      {"Sub", kNumberTypes, Native(std::minus())},
      {"Mul", kNumberTypes, Native(std::multiplies())},
      {"Div", kNumberTypes, Native(std::divides())},
      {"Sum", kNumberTypes, Native(std::plus())},
      {"Mean", kFloatTypes, Native([](auto a, auto b) { return (a + b) / 2; })},
      {"Max", kNumberTypes, Native(kMax)},
      {"Min", kNumberTypes, Native(kMin)},
      {"EQ", kPlainTypes, Native(std::equal_to()), {}, true},
      {"NE", kPlainTypes, Native(std::not_equal_to()), {}, true},
      {"LT", kPlainTypes, Native(std::less()), {}, true},
      {"LE", kPlainTypes, Native(std::less_equal()), {}, true},
      {"GT", kPlainTypes, Native(std::greater()), {}, true},
      {"GE", kPlainTypes, Native(std::greater_equal()), {}, true},
      {"And", kBoolType, Bitwise(std::logical_and())},
      {"Or", kBoolType, Bitwise(std::logical_or())},
      {"Xor", kBoolType, Bitwise(std::not_equal_to())},
      {"BitwiseAnd", kBits, Bitwise(std::bit_and())},
      {"BitwiseOr", kBits, Bitwise(std::bit_or())},
      {"BitwiseXor", kBits, Bitwise(std::bit_xor())},
  };
}

std::vector<Case> UnaryCases() {
  const Function same = Of([](Real x) { return x; });
  const Function square = Native(std::multiplies());
  const Function cube = Native([](auto x, auto) {
    const std::conditional_t<std::is_floating_point_v<decltype(x)>, decltype(x), uint64_t> v = x;
    return v * v * v;
  });
  return {
      {"Copy", kPlainTypes, same},
      {"StopGradient", {kFloat32}, same},
      {"CopyFromCPUInput", {kFloat32}, same},
      {"CopyCPUToGPU", {kFloat32}, same},
      {"CopyGPUToCPU", {kFloat32}, same},
      {"EnsureCPUOutput", {kFloat32}, same},
      {"Not", kBoolType, Of([](Real x) { return 1 - x; })},
      {"Negative", kNumberTypes, Of([](Real x) { return -x; })},
      {"Abs", kNumberTypes, Of(std::fabs)},
      {"Sign", kNumberTypes, Of([](Real x) { return Real(int{x > 0} - int{x < 0}); })},
      {"Sqr", kNumberTypes, square},
      {"Cube", kNumberTypes, cube},
      {"Pow", {kInt8, kFloat32}, Of([](Real) { return 1.0L; }), {{"exponent", 0.0}}},
      {"Pow", {kFloat32}, same, {{"exponent", 1.0}}},
      {"Pow", {kInt32, kFloat32}, square, {{"exponent", 2.0}}},
      {"Pow", {kInt64, kFloat64}, cube, {{"exponent", 3.0}}},
      {"Pow", {kUInt8}, Of([](Real x) { return x * x * x * x * x * x; }), {{"exponent", 6.0}}},
      {"Pow", {kFloat32}, Of(std::sqrt), {{"exponent", 0.5}}},
      {"Pow", {kFloat32}, Of([](Real x) { return 1 / x; }), {{"exponent", -1.0}}},
      {"Floor", kFloatTypes, Of(std::floor)},
      {"Ceil", kFloatTypes, Of(std::ceil)},
      {"Round", kFloatTypes, Of(std::rint)},
      {"Reciprocal", kFloatTypes, Native([](auto x, auto) { return 1 / x; })},
      {"Scale", kFloatTypes, Native([](auto x, auto) { return x * 0.1F; }), {{"scale", 0.1}}},
      {"IsNaN", kFloatTypes, Of([](Real x) { return Real(std::isnan(x)); }), {}, true},
      {"ReplaceNaN",
       kFloatTypes,
       Of([](Real x) { return std::isnan(x) ? 3 : x; }),
       {{"value", 3.0}}},
      {"Clip", {kFloat32}, same},
      {"Clip",
       kNumberTypes,
       Of([](Real x) { return std::clamp<Real>(x, -300, 5); }),
       {{"min", -300.0}, {"max", 5}}},
      {"Clip",
       {kInt32},
       Of([](Real x) { return std::clamp<Real>(x, -1, 2); }),
       {{"min", -1.5}, {"max", 2.5}}},
      {"Clip", {kInt64}, same, {{"min", -kInf}, {"max", kInf}}},
      {"Relu", kNumberTypes, Of([](Real x) { return x <= 0 ? 0 : x; })},
      {"ReluN", kFloatTypes, Of([](Real x) { return x <= 0 ? 0 : std::min<Real>(x, 6); })},
      {"ThresholdedRelu", kFloatTypes, Of([](Real x) { return x > 1 ? x : 0; })},
      {"LeakyRelu", kFloatTypes, Native([](auto x, auto) { return x < 0 ? x * 0.01F : x; })},
      {"LeakyRelu", {kFloat32}, Of([](Real x) { return x <= 0 ? 0 : x; }), {{"alpha", 0.0}}},
      {"HardSigmoid", kFloatTypes,
       Native([](auto x, auto) { return std::clamp<Real>(x * 0.2F + 0.5F, 0, 1); })},
  };
}

// Each pair of special values, and then random ones.
Tensors Operands(DType dtype, bool divides) {
  const Reals special = SpecialValues(dtype);
  const int64_t n = std::ssize(special);
  const TensorSpec spec = {dtype, {n * n + kOddSize}};
  Reals a = Values(Sample(spec, 1));
  Reals b = Values(Sample(spec, 2));
  for (int64_t i = 0; i < n * n; ++i) {
    a[i] = special[i / n];
    b[i] = special[i % n];
  }
  if (divides && kIntegerTypes.contains(dtype)) std::ranges::replace(b, 0, 3);
  return {Make(spec, a), Make(spec, b)};
}

class PointwiseTest : public OperatorTest {
 protected:
  static void Check(const std::vector<Case>& cases, size_t arity) {
    for (const Case& c : cases) {
      for (const DType dtype : c.dtypes.members()) {
        Tensors inputs = Operands(dtype, c.type == "Div");
        inputs.resize(arity);
        const Tensor expected = Map(c.gives_bool ? kBool : dtype, inputs,
                                    [&](const Reals& x) { return c.reference(dtype, x); });
        EXPECT_TRUE(Same(Apply(c.type, inputs, c.arguments), expected)) << c.type << " " << dtype;
      }
    }
  }
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), PointwiseTest);

TEST_P(PointwiseTest, OperatorsOfTwoInputsMatchScalarCode) { Check(BinaryCases(), 2); }

TEST_P(PointwiseTest, OperatorsOfOneInputMatchScalarCode) { Check(UnaryCases(), 1); }

TEST_P(PointwiseTest, CastsBetweenAllPairsRoundOnce) {
  // Just off a tie of a narrower float, where rounding twice goes wrong; and around the limits.
  const Reals hard = {0x1p60L + 0x1p36L + 1,
                      0x1p60L + 0x1p52L + 1,
                      0x1p30L + 0x1p22L + 1,
                      1 + 0x1p-11L + 0x1p-40L,
                      1 + 0x1p-8L + 0x1p-40L,
                      0x1p-25L,
                      0x1.8p-24L,
                      2049,
                      65519,
                      65520,
                      0x1p31L,
                      -0x1p31L - 1,
                      0x1p63L,
                      255.9,
                      -128.9};
  for (const DType from : kPlainTypes.members()) {
    Reals values = Values(Sample({from, {kOddSize}}));
    for (const Real value : hard) values.push_back(CastFloat(value, from));
    const Tensor x = Make({from, {std::ssize(values)}}, values);
    const auto cast = kFloatTypes.contains(from) ? CastFloat : CastInteger;
    for (const DType to : kPlainTypes.members()) {
      EXPECT_TRUE(Same(Apply("Cast", {x}, {{"to", std::string(Name(to))}}),
                       Map(to, {x}, [&](const Reals& v) { return cast(v[0], to); })))
          << from << " to " << to;
    }
  }
}

TEST_P(PointwiseTest, CastHasCaffe2sSpellings) {
  const Tensor x = Make({3}, {1.5, 1e6, -1e6});
  const Tensor half = Make({kFloat16, {3}}, {1.5, kInf, -kInf});
  EXPECT_TRUE(Same(Apply("Cast", {x}, {{"to", 12}}), half));
  EXPECT_TRUE(Same(Apply("Cast", {x}, {{"to", "FLOAT16"}}), half));
  EXPECT_TRUE(Same(Apply("FloatToHalf", {x}), half));
  EXPECT_EQ(Values(Apply("FloatToHalf", {x}, {{"clip", true}})), (Reals{1.5, 65504, -65504}));
  EXPECT_TRUE(Same(Apply("HalfToFloat", {half}), Make({3}, {1.5, kInf, -kInf})));
}

TEST_P(PointwiseTest, WhereChoosesInEveryDTypeAndBroadcasts) {
  const auto choose = [](const Reals& x) { return x[0] != 0 ? x[1] : x[2]; };
  for (const DType dtype : kPlainTypes.members()) {
    const Tensors in = {Sample({kBool, {5, 67}}), Sample({dtype, {67}}, 1),
                        Sample({dtype, {3, 5, 1}}, 2)};
    EXPECT_TRUE(Same(Apply("Where", in), Map(dtype, in, choose))) << dtype;
  }
  const Tensor rows = Make({kBool, {2}}, {1, 0});
  EXPECT_TRUE(Same(Apply("Where", {rows, Make({2, 2}, {1, 2, 3, 4}), Make({2, 2}, {5, 6, 7, 8})},
                         {{"broadcast_on_rows", true}}),
                   Make({2, 2}, {1, 2, 7, 8})));
}

TEST_P(PointwiseTest, ListsHaveAnyLengthAndHalvesRoundOnce) {
  const Tensor x = Sample({kFloat32, {kOddSize}});
  for (const char* type : {"Sum", "Mean", "Max", "Min"}) EXPECT_TRUE(Same(Apply(type, {x}), x));
  Tensors terms(40, Make({kFloat16, {3}}, {1, 1, 60000}));
  terms[0] = Make({kFloat16, {3}}, {2048, 41, 60000});
  EXPECT_EQ(Values(Apply("Sum", terms)), (Reals{2088, 80, kInf}));
  EXPECT_EQ(Values(Apply("Mean", terms)), (Reals{52.1875, 2, 60000}));
}

TEST_P(PointwiseTest, PReluHasOneSlopeOrOneAChannel) {
  const Function prelu = Native([](auto x, auto slope) { return x > 0 ? x : x * slope; });
  const std::pair<const char*, Shape> layouts[] = {
      {"NCHW", {3, 1, 1}}, {"NHWC", {7}}, {"NCHW", {}}};
  for (const DType dtype : {kFloat16, kFloat32, kFloat64}) {
    const Tensor x = Sample({dtype, {2, 3, 5, 7}});
    for (const auto& [order, shape] : layouts) {
      const Tensor slope = Generate({dtype, shape}, [](int64_t i) { return 0.3L - i; });
      EXPECT_TRUE(Same(Apply("PRelu", {x, Reshaped(slope, {slope.size()})}, {{"order", order}}),
                       Map(dtype, {x, slope}, [&](const Reals& v) { return prelu(dtype, v); })));
    }
  }
}

TEST_P(PointwiseTest, ComparesNaNAndLargeIntegersExactly) {
  const Tensors floats = {Make({4}, {kNaN, 1, kNaN, 5}), Make({4}, {1, kNaN, kNaN, 5})};
  for (const char* type : {"LT", "GT"}) EXPECT_EQ(Values(Apply(type, floats)), Reals(4, 0));
  for (const char* type : {"LE", "GE", "EQ"}) {
    EXPECT_EQ(Values(Apply(type, floats)), (Reals{0, 0, 0, 1}));
  }
  EXPECT_EQ(Values(Apply("NE", floats)), (Reals{1, 1, 1, 0}));
  const Tensors integers = {Make({kInt64, {2}}, {0x1p53L + 1, 0x1p32L}),
                            Make({kInt64, {2}}, {0x1p53L, 0})};
  EXPECT_EQ(Values(Apply("GT", integers)), Reals(2, 1));
  EXPECT_EQ(Values(Apply("EQ", integers)), Reals(2, 0));
}

TEST_P(PointwiseTest, IntegerDivisionTruncatesAndWraps) {
  const Tensors in = {Make({kInt32, {3}}, {7, -7, -0x1p31}), Make({kInt32, {3}}, {2, 2, -1})};
  EXPECT_EQ(Values(Apply("Div", in)), (Reals{3, -3, -0x1p31}));
}

TEST_P(PointwiseTest, AProductNeverMergesWithADifference) {
  Net net = {.external_outputs = {"Y"}};
  net.Add("Mul", {"A", "A"}, {"P"});
  net.Add("Sub", {"P", "C"}, {"Y"});
  Workspace workspace;
  workspace.Feed("A", Make({kOddSize}, Reals(kOddSize, 1 + 0x1p-12)));
  workspace.Feed("C", Make({kOddSize}, Reals(kOddSize, 1 + 0x1p-11)));
  Runner(net, options()).Run(workspace);
  EXPECT_EQ(Values(workspace.Fetch("Y")), Reals(kOddSize, 0));
}

}  // namespace
}  // namespace doppio::test
