// Dtypes, shapes, and tensors with their views.

#include "doppio/core/tensor.h"

#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/errors.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using enum DType;

TEST(DTypes, ParseOurNamesAndThoseOfCaffe2) {
  EXPECT_EQ(kAllTypes.members().size(), 16);
  for (const DType dtype : kAllTypes.members()) {
    EXPECT_EQ(ParseDType(Name(dtype)), dtype);
    EXPECT_EQ(SizeOf(dtype), VisitDType(dtype, []<class T>(T) { return sizeof(T); }));
    EXPECT_EQ(StorageOf(dtype) != dtype, (kQuantizedTypes | kWideUnsignedTypes).contains(dtype));
  }
  EXPECT_EQ(ParseDType("float"), kFloat32);
  EXPECT_EQ(ParseDType("DOUBLE"), kFloat64);
  EXPECT_EQ(ParseDType("string"), std::nullopt);
  EXPECT_EQ(DTypeFromNumber(10), kInt64);
  for (const int number : {-1, 0, 4, 1000}) EXPECT_EQ(DTypeFromNumber(number), std::nullopt);
}

TEST(Shapes, CountElementsWithinLimits) {
  EXPECT_EQ(NumElements({}), 1);
  EXPECT_EQ(NumElements({3, 0, 2}), 0);
  EXPECT_EQ(NumElements({1 << 20, 1 << 20}), int64_t{1} << 40);
  EXPECT_EQ(NumElements(Shape(kMaxRank, 1)), 1);
  EXPECT_ERROR(NumElements(Shape(kMaxRank + 1, 1)), "rank 26");
  EXPECT_ERROR(NumElements({2, -1}), "[2,-1]", "negative");
  EXPECT_ERROR(NumElements({0, int64_t{1} << 32, int64_t{1} << 32}), "past the limit");
}

TEST(Shapes, BroadcastAsInNumPy) {
  EXPECT_THAT(BroadcastShapes({4, 1, 3}, {2, 1}), ElementsAre(4, 2, 3));
  EXPECT_THAT(BroadcastShapes({}, {2}), ElementsAre(2));
  EXPECT_THAT(BroadcastShapes({1, 3}, {0, 3}), ElementsAre(0, 3));
  EXPECT_ERROR(BroadcastShapes({0, 3}, {2, 3}), "[0,3]", "[2,3]");
}

TEST(Shapes, HaveAxesAndStrides) {
  EXPECT_EQ(CanonicalAxis(-3, 3), 0);
  EXPECT_ERROR(CanonicalAxis(3, 3), "axis 3", "rank 3");
  EXPECT_THAT(ContiguousStrides({2, 3, 4}), ElementsAre(12, 4, 1));
  EXPECT_TRUE(IsContiguous({2, 1, 3}, {3, 99, 1}));
  EXPECT_TRUE(IsContiguous({0, 3}, {7, 7}));
  EXPECT_FALSE(IsContiguous({2, 3}, {1, 2}));
}

TEST(Specs, NeedAQuantizationThatFits) {
  const auto validate = [](const TensorSpec& spec) { spec.Validate(); };
  EXPECT_NO_THROW(validate({kQInt8, {3, 2}, {{1, 2}, {-128, 127}, 1}}));
  EXPECT_ERROR(validate({kFloat32, {}, {{1}, {0}}}), "takes no scale");
  EXPECT_ERROR(validate({kQUInt8, {3}}), "0 scales");
  EXPECT_ERROR(validate({kQUInt8, {3, 2}, {{1, 2}, {0, 0}, 0}}), "needs 3");
  EXPECT_ERROR(validate({kQUInt8, {1}, {{1}, {0}, 1}}), "axis 1");
  EXPECT_ERROR(validate({kQUInt8, {}, {{1}, {256}}}), "zero point 256");
  for (const float scale : {0.0F, -1.0F, 1e-40F, INFINITY, NAN}) {
    EXPECT_ERROR(validate({kQUInt8, {}, {{scale}, {0}}}), "scale");
  }
}

TEST(Tensor, RefusesMisuse) {
  alignas(8) const std::array<char, 16> bytes{};
  EXPECT_ERROR(Tensor().shape(), "not defined");
  EXPECT_ERROR(Tensor::From<float>({3}, {1, 2}), "2 values", "[3]");
  EXPECT_ERROR(Tensor(TensorSpec{kInt32}).data<float>(), "int32", "float32");
  EXPECT_ERROR(Tensor({kFloat64, {int64_t{1} << 56}}), "out of memory");
  EXPECT_ERROR(Tensor::Borrow(nullptr, {}), "null");
  EXPECT_ERROR(Tensor::Borrow(&bytes[1], {}), "multiple of the element size");
  EXPECT_ERROR(Tensor::Borrow(bytes.data(), {kFloat32, {2}}, kCpu, {1, 1}), "strides");
  EXPECT_EQ(Tensor::Borrow(nullptr, {kFloat32, {0}}).Clone().shape(), Shape{0});
}

TEST(Tensor, RefusesViewsThatReachOutside) {
  constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
  const Tensor x({kFloat32, {6}});
  EXPECT_ERROR(x.View({kFloat64, {3}}, {}), "cannot view");
  EXPECT_ERROR(x.View({kFloat32, {6}}, {}, 1), "outside");
  EXPECT_ERROR(x.View({kFloat32, {2}}, {-1}), "outside");
  EXPECT_ERROR(x.View({kFloat32, {2}}, {}, kHighest), "outside");
  EXPECT_ERROR(x.View({kFloat32, {5}}, {int64_t{1} << 62}), "strides");
  EXPECT_ERROR(Tensor::Borrow(x.raw_data(), x.spec(), kCpu, {kHighest}), "strides");
}

TEST(Tensor, KnowsWhoSharesItsMemory) {
  const Tensor x = Tensor::From<float>({2}, {1, 2});
  EXPECT_TRUE(x.is_unique());
  for (const bool as_view : {false, true}) {
    const Tensor other = as_view ? x.View({}, {}, 1) : x;
    EXPECT_FALSE(x.is_unique());
    EXPECT_FALSE(other.is_unique());
  }
  EXPECT_TRUE(x.is_unique());
  EXPECT_FALSE(Tensor::Borrow(x.raw_data(), x.spec()).is_unique());
}

TEST(Tensor, KeepsItsOwnerAliveThroughViews) {
  auto owner = std::make_shared<float>(3);
  const std::weak_ptr<float> watch = owner;
  Tensor view = Tensor::Borrow(owner.get(), {}, kCpu, {}, owner).View({kFloat32, {2}}, {0});
  owner.reset();
  EXPECT_TRUE(view.is_borrowed());
  EXPECT_THAT(view.ToVector<float>(), ElementsAre(3, 3));
  view = Tensor();
  EXPECT_TRUE(watch.expired());
}

class Tensors : public TargetTest {};

TEST_P(Tensors, CopyAndConvertViews) {
  const Tensor x = Tensor::From<float>({2, 3}, {0, 1, 2, 3, 4, 5}).To(device());
  const Tensor turned = x.View({kFloat32, {3, 2}}, {-1, 3}, 2);
  EXPECT_FALSE(turned.is_contiguous());
  EXPECT_THAT(turned.ToVector<float>(), ElementsAre(2, 5, 1, 4, 0, 3));
  EXPECT_THAT(turned.Cast(kInt8).ToVector<int8_t>(), ElementsAre(2, 5, 1, 4, 0, 3));
  EXPECT_THAT(turned.Contiguous().strides(), ElementsAre(2, 1));
  EXPECT_EQ(turned.Cast(kBool).device(), device());
  EXPECT_EQ(x.View({kInt32}, {}, 1).ToVector<int32_t>()[0], 0x3f800000);
}

TEST_P(Tensors, CopyOnlyWhenTheyMust) {
  const Tensor x = Tensor::From<float>({2}, {1, 2}).To(device());
  EXPECT_EQ(x.To(device()).Contiguous().Cast(kFloat32).raw_data(), x.raw_data());
  EXPECT_NE(x.Clone().raw_data(), x.raw_data());
  EXPECT_THAT(x.Clone().ToVector<float>(), ElementsAre(1, 2));
  EXPECT_EQ(Tensor({kInt16, {2, 0}}, device()).Cast(kFloat16).To(kCpu).shape(), (Shape{2, 0}));
}

DOPPIO_TEST_ON((std::vector<Target>{{kCpu}, {kCuda}}), Tensors);

}  // namespace
}  // namespace doppio::test
