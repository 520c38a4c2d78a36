#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Fold = Real (*)(const Reals&);

Real Sum(const Reals& x) { return std::accumulate(x.begin(), x.end(), 0.0L); }
Real SumOfSquares(const Reals& x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0L);
}
Real Mean(const Reals& x) { return x.empty() ? 0 : Sum(x) / x.size(); }
Real Largest(const Reals& x) { return x.empty() ? -kInf : std::ranges::max(x); }
Real Smallest(const Reals& x) { return std::ranges::min(x); }
Real L1(const Reals& x) {
  return std::accumulate(x.begin(), x.end(), 0.0L,
                         [](Real sum, Real v) { return sum + std::abs(v); });
}
Real L2(const Reals& x) { return std::sqrt(SumOfSquares(x)); }

// Small whole numbers, whose sums are exact in any order.
Tensor Terms(const TensorSpec& spec) {
  std::mt19937 random(1);
  return Generate(spec, [&](int64_t) { return static_cast<int>(random() % 41) - 20; });
}

// Folds the elements that meet at each position of `kept`, which broadcasts to x. With `lengths`,
// only the first so many.
Tensor Reduced(const Tensor& x, const Shape& kept, Fold fold, const Reals& lengths = {}) {
  std::vector<Reals> groups(NumElements(kept));
  const Tensor positions = Generate({kInt64, kept}, [](int64_t i) { return i; });
  Map(kBool, {x, positions}, [&](const Reals& v) {
    groups[static_cast<size_t>(v[1])].push_back(v[0]);
    return 0;
  });
  return Generate({x.dtype(), kept}, [&](int64_t i) {
    if (!lengths.empty()) groups[i].resize(static_cast<size_t>(lengths[i]));
    const Real result = fold(groups[i]);
    return kFloatTypes.contains(x.dtype()) ? result : std::max(std::trunc(result), Lowest(kInt64));
  });
}

Ints AxesOf(const Shape& kept) {
  Ints axes;
  for (int64_t d = 0; d < std::ssize(kept); ++d) {
    if (kept[d] == 1) axes.push_back(d);
  }
  return axes;
}

using Reduce = OperatorTest;
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Reduce);

TEST_P(Reduce, EachReductionMatchesScalarCodeInEveryDType) {
  const struct {
    const char* type;
    DTypeSet dtypes;
    Fold fold;
  } cases[] = {{"ReduceSum", kNumberTypes, Sum},    {"ReduceMean", kNumberTypes, Mean},
               {"ReduceMax", kPlainTypes, Largest}, {"ReduceMin", kPlainTypes, Smallest},
               {"ReduceL1", kNumberTypes, L1},      {"ReduceL2", kFloatTypes, L2}};
  for (const auto& [type, dtypes, fold] : cases) {
    for (const DType dtype : dtypes.members()) {
      const Tensor x = Terms({dtype, {13, 67}});
      for (const Shape& kept : {Shape{13, 1}, Shape{1, 67}}) {
        // The reference rounds twice on its way to float64.
        EXPECT_TRUE(Same(Apply(type, {x}, {{"axes", AxesOf(kept)}}), Reduced(x, kept, fold),
                         {.relative = 0x1p-52}))
            << type << " " << dtype << StrCat(kept);
      }
    }
  }
}

TEST_P(Reduce, SumReduceLikeUndoesAnyBroadcast) {
  const std::pair<Shape, Shape> cases[] = {
      {{}, {}},
      {{5003}, {1}},
      {{3, 67}, {}},
      {{3, 67}, {3, 67}},
      {{1031, 3}, {3}},
      {{257, 16}, {16}},
      {{3, 1031}, {1031}},
      {{1031, 3}, {1031, 1}},
      {{3, 1031}, {3, 1}},
      {{5, 7, 33}, {7, 1}},
      {{5, 33, 7}, {5, 1, 7}},
      {{2, 3, 4, 5, 6}, {3, 1, 5, 1}},
      {{0, 3}, {3}},
      {{3, 0}, {0}},
  };
  for (const auto& [whole, part] : cases) {
    for (const DType dtype : {kFloat16, kFloat32, kInt64}) {
      const Tensor a = Terms({dtype, whole});
      const Tensor b = Terms({dtype, part});
      const Tensor expected = Reduced(a, part, Sum);
      EXPECT_TRUE(Same(Apply("SumReduceLike", {a, b}), expected, {})) << a.spec() << b.spec();
      if (dtype != kFloat32) continue;
      for (const Tensor& view : {LaidOut(a, device(), 1), Scattered(a, device())}) {
        EXPECT_TRUE(Same(Apply("SumReduceLike", {view, b}), expected, {})) << a.spec() << b.spec();
      }
    }
  }
}

TEST_P(Reduce, SumReduceLikeTakesEachFormOfAxisAndOverwritesA) {
  const Tensors in = {Terms({kFloat32, {2, 3, 4, 3}}), Terms({kFloat32, {3}})};
  const Tensor expected = Reshaped(Reduced(in[0], {3, 1, 1}, Sum), {3});
  for (const Arguments& arguments : std::vector<Arguments>{{{"axis", 1}},
                                                           {{"broadcast", 1}, {"axis", 1}},
                                                           {{"axis_str", "C"}},
                                                           {{"align_axis", 1}}}) {
    EXPECT_TRUE(Same(ApplyInPlace("SumReduceLike", in, 0, arguments), expected, {}));
  }
}

TEST_P(Reduce, UndoesAlignAxisForTheInputOfHigherRank) {
  const Tensor x = Terms({kInt32, {2, 3, 4}});
  const Tensor expected = Reduced(x, {2, 1, 4}, Sum);
  EXPECT_TRUE(Same(Apply("SumReduceLike", {x, expected}, {{"align_axis", 1}}), expected));
}

TEST_P(Reduce, AxesMayBeNegativeRepeatedOrAbsent) {
  const Tensor x = Terms({kInt32, {3, 4, 5}});
  EXPECT_TRUE(Same(Apply("ReduceSum", {x}), Reduced(x, {1, 1, 1}, Sum)));
  EXPECT_TRUE(Same(Apply("ReduceSum", {x}, {{"keepdims", false}}), Reduced(x, {}, Sum)));
  EXPECT_TRUE(Same(Apply("ReduceMean", {x}, {{"axes", Ints{-1, 0, 2}}, {"keepdims", false}}),
                   Reshaped(Reduced(x, {4, 1}, Mean), {4})));
}

TEST_P(Reduce, FrontAndBackWithAndWithoutLengths) {
  const Tensor x = Terms({kFloat32, {3, 4, 5, 6}});
  const struct {
    const char* end;
    int count;
    Shape kept, shape;
  } cases[] = {{"Front", 0, x.shape(), x.shape()},
               {"Front", 1, {4, 5, 6}, {4, 5, 6}},
               {"Front", 3, {6}, {6}},
               {"Back", 2, {3, 4, 1, 1}, {3, 4}},
               {"Back", 4, {}, {}}};
  for (const auto& [end, count, kept, shape] : cases) {
    const int64_t longest = x.size() / NumElements(shape);
    const Tensor lengths = Generate({kInt32, {NumElements(shape)}},
                                    [&](int64_t i) { return (7 * i + 3) % (longest + 1); });
    for (const auto& [name, fold] : {std::pair("Sum", &Sum), {"Mean", Mean}, {"Max", Largest}}) {
      const std::string type = StrCat("Reduce", end, name);
      const Arguments arguments = {{"num_reduce_dim", count}};
      EXPECT_TRUE(Same(Apply(type, {x}, arguments), Reshaped(Reduced(x, kept, fold), shape), {}))
          << type << count;
      EXPECT_TRUE(Same(Apply(type, {x, lengths}, arguments),
                       Reshaped(Reduced(x, kept, fold, Values(lengths)), shape), {}))
          << type << count;
    }
  }
}

TEST_P(Reduce, LengthsMayBeManyInAnyShapeAndMustBeInRange) {
  const Tensor x = Terms({kFloat32, {3, 701, 5}});
  for (const Shape& shape : {Shape{3, 701}, Shape{2103}}) {
    const Tensor lengths = Generate({kInt32, shape}, [](int64_t i) { return i % 6; });
    EXPECT_TRUE(Same(Apply("ReduceBackMean", {x, lengths}),
                     Reshaped(Reduced(x, {3, 701, 1}, Mean, Values(lengths)), {3, 701}), {}));
  }
  for (const int wrong : {-1, 6}) {
    const Tensor lengths =
        Generate({kInt32, {2103}}, [&](int64_t i) { return i == 2102 ? wrong : 5; });
    EXPECT_ERROR(Apply("ReduceBackSum", {x, lengths}), "ReduceBackSum", "range 0 to 5");
  }
}

TEST_P(Reduce, SumsOfAllElements) {
  const Arguments average = {{"average", true}};
  for (const DType dtype : {kInt32, kBFloat16, kFloat32}) {
    for (const Shape& shape : {Shape{5, 67}, Shape{}, Shape{0, 2}}) {
      const Tensor x = Terms({dtype, shape});
      EXPECT_TRUE(Same(Apply("SumElements", {x}), Reduced(x, {}, Sum), {}));
      EXPECT_TRUE(Same(Apply("SumElements", {x}, average), Reduced(x, {}, Mean), {}));
      EXPECT_TRUE(Same(Apply("SumSqrElements", {x}), Reduced(x, {}, SumOfSquares), {}));
    }
  }
  EXPECT_EQ(Values(Apply("SumSqrElements", {Make({kFloat16, {4}}, {300, 0, 0, 0})}, average)),
            Reals{22496});
}

TEST_P(Reduce, NaNAndInfinitySurviveAnywhere) {
  constexpr int64_t kSize = 67;
  for (const Real special : {kNaN, kInf, -kInf}) {
    const Tensor x = Generate({kFloat32, {kSize, kSize}},
                              [&](int64_t i) { return i % (kSize + 1) == 0 ? special : 1; });
    for (const int64_t axis : {0, 1}) {
      const auto check = [&](const char* type, Real result) {
        EXPECT_TRUE(Same(Apply(type, {x}, {{"axes", Ints{axis}}, {"keepdims", false}}),
                         Make({kSize}, Reals(kSize, result))))
            << type << " " << special;
      };
      check("ReduceSum", special);
      check("ReduceMax", special < 1 ? 1 : special);
      check("ReduceMin", special > 1 ? 1 : special);
    }
  }
}

TEST_P(Reduce, SumsKeepTheirPrecisionAndRange) {
  const auto total = [](const char* type, const Tensor& x) { return Values(Apply(type, {x}))[0]; };
  EXPECT_EQ(total("SumElements", Make({kFloat16, {20000}}, Reals(20000, 1))), 20000);
  EXPECT_EQ(total("ReduceMean", Make({kFloat16, {70000}}, Reals(70000, 3))), 3);
  EXPECT_EQ(total("SumElements", Make({kInt64, {2}}, {0x1p53L, 1})), 9007199254740993);
  EXPECT_EQ(total("ReduceMean", Make({kInt32, {2}}, {0x1p31L - 1, 0x1p31L - 3})), 0x1p31L - 2);
  EXPECT_EQ(total("ReduceL2", Make({2}, {0x3p100, 0x4p100})), 0x5p100);
  EXPECT_EQ(total("ReduceL2", Make({2}, {0x3p-100, 0x4p-100})), 0x5p-100);

  static const Tensor kTenths = Tensor::From({1 << 24}, std::vector<float>(1 << 24, 0.1F));
  EXPECT_NEAR(total("SumElements", kTenths), 1677721.6, 1677721.6 * 1e-5);
  const Tensor columns = kTenths.View({kFloat32, {1 << 22, 4}}, {4, 1});
  EXPECT_TRUE(
      Same(Apply("ReduceFrontSum", {columns}), Make({4}, Reals(4, 419430.4)), {.relative = 1e-5}));
}

TEST_P(Reduce, SumsAreTheSameFromRunToRun) {
  const Tensor x = RandomTensor({521, 331});
  for (const char* type : {"SumElements", "ReduceFrontSum", "ReduceBackSum"}) {
    EXPECT_TRUE(Same(Apply(type, {x}), Apply(type, {x}))) << type;
  }
}

}  // namespace
}  // namespace doppio::test
