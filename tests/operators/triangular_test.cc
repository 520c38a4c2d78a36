#include <algorithm>
#include <limits>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Tensor Triangle(const std::string& type, const Tensor& x, int64_t k) {
  const Reals values = Values(x);
  const int64_t rows = x.shape().end()[-2];
  const int64_t columns = x.shape().back();
  return Generate(x.spec(), [&](int64_t i) {
    const int64_t diagonal = i % columns - i / columns % rows;
    return (type == "Triu" ? diagonal >= k : diagonal <= k) ? values[i] : 0;
  });
}

class Triangular : public OperatorTest {
 protected:
  static void Check(const Tensor& x, int64_t k) {
    for (const char* type : {"Triu", "Tril"}) {
      EXPECT_TRUE(Same(Apply(type, {x}, {{"k", k}}), Triangle(type, x, k)))
          << type << " " << x.spec() << " k = " << k;
    }
  }
};
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Triangular);

TEST_P(Triangular, EveryDType) {
  for (const DType dtype : kPlainTypes.members()) Check(Sample({dtype, {2, 19, 67}}), 1);
}

TEST_P(Triangular, AnyShapeAndDiagonal) {
  using Limits = std::numeric_limits<int64_t>;
  const Shape shapes[] = {{1, 1}, {1, 70},   {70, 1},      {33, 64},  {67, 5},
                          {0, 3}, {9, 8, 8}, {2, 3, 3, 5}, {0, 2, 2}, {2, 3, 0}};
  for (const Shape& shape : shapes) {
    const Tensor x = Sample({kFloat32, shape});
    for (const int64_t k : Ints{Limits::min(), -66, -2, 0, 1, 63, 70, Limits::max()}) Check(x, k);
  }
}

TEST_P(Triangular, ReadsViewsAndWritesInPlace) {
  const Tensor x = Sample({kFloat32, {3, 37, 41}});
  Check(LaidOut(x, device(), 1), -3);
  Check(LaidOut(x, device(), 0, {37 * 41, 1, 37}), -3);
  Check(Scattered(x, device()), -3);
  for (const char* type : {"Triu", "Tril"}) {
    EXPECT_TRUE(Same(ApplyInPlace(type, {x}, 0), Triangle(type, x, 0)));
  }
}

TEST_P(Triangular, MoreMatricesThanAGridDimensionHolds) {
  const Tensor ones = Tensor::From({70000, 2, 2}, std::vector<float>(280000, 1));
  std::vector<float> expected(280000, 1);
  for (size_t i = 2; i < expected.size(); i += 4) expected[i] = 0;
  EXPECT_TRUE(Apply("Triu", {ones}).ToVector<float>() == expected);
}

TEST_P(Triangular, MaskedValuesAreReplacedNotMultiplied) {
  EXPECT_TRUE(
      Same(Apply("Triu", {Make({2, 2}, {1, kNaN, kNaN, kInf})}), Make({2, 2}, {1, kNaN, 0, kInf})));
}

TEST_P(Triangular, QuantizedTensorsAreFilledWithTheZeroPoint) {
  const TensorSpec whole = {kQUInt8, {2, 2}, {{0.5}, {100}}};
  EXPECT_TRUE(Same(Apply("Triu", {Make(whole, {1, 2, 3, 4})}), Make(whole, {1, 2, 100, 4})));
  const TensorSpec columns = {kQInt8, {2, 3}, {{1, 2, 3}, {-7, -8, -9}, 1}};
  EXPECT_TRUE(Same(Apply("Tril", {Make(columns, {1, 2, 3, 4, 5, 6})}),
                   Make(columns, {1, -8, -9, 4, 5, -9})));
}

}  // namespace
}  // namespace doppio::test
