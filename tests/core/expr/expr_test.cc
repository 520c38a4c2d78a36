// The expression language, as the author of an operator meets it.

#include <cmath>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/testing.h"
#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/errors.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::IsNan;
using enum DType;

template <class T = float>
Expr Vector(const std::vector<T>& values) {
  return Constant(Tensor::From({std::ssize(values)}, values));
}

TEST(Expr, InfersDTypesAndShapes) {
  const Expr half = Cast(Position({4, 1}), kFloat16);
  EXPECT_EQ((half * 2.5 + 1).spec(), (TensorSpec{kFloat16, {4, 1}}));
  EXPECT_EQ((half < Reshape(half, {4})).spec(), (TensorSpec{kBool, {4, 4}}));
  EXPECT_EQ(ReduceSum(half, {-2}).spec(), (TensorSpec{kFloat16, {1, 1}}));
  EXPECT_EQ(Where(half > 0, 1, 2).dtype(), kInt64);
  EXPECT_EQ(Where(half > 0, 1, 0.5).dtype(), kFloat32);

  const Expr per_slice = Quantize(Vector({1, 2}), kQInt8, {{1, 2}, {0, 0}, 0});
  EXPECT_EQ(BroadcastTo(per_slice, {3, 2}).spec().quantization.axis, 1);
  EXPECT_EQ(Reshape(per_slice, {1, 1, 2, 1}).spec().quantization.axis, 2);
}

TEST(Expr, SaysWhatIsWrong) {
  const Expr floats = Vector({1, 2});
  const Expr bytes = Vector<uint8_t>({1, 2});
  EXPECT_ERROR(floats + bytes, "float32", "uint8", "Cast");
  EXPECT_ERROR(floats + Vector({1, 2, 3}), "[2]", "[3]");
  EXPECT_ERROR(bytes + 256, "256", "uint8");
  EXPECT_ERROR(bytes * 0.5, "0.5", "uint8");
  EXPECT_ERROR(Exp(bytes), "Exp", "uint8");
  EXPECT_ERROR(Where(floats, 1, 2), "condition", "bool");
  EXPECT_ERROR(Cast(floats, kQUInt8), "Quantize");
  EXPECT_ERROR(-Quantize(floats, kQInt8, {{1}, {0}}), "Dequantize");
  EXPECT_ERROR(Reshape(Position({2, 3}), {5}), "[2,3]", "[5]");
  EXPECT_ERROR(BroadcastTo(floats, {1}), "[2]", "[1]");
  EXPECT_ERROR(ShiftRight(Position({}), 64), "64 bits");
  EXPECT_ERROR(ReduceSum(floats, {1}), "axis 1");
  EXPECT_ERROR(ReduceMax(Position({0}), {0}), "no elements");
  EXPECT_ERROR(UpperTriangle(-3, 2, 0), "negative");
  EXPECT_ERROR(Position({int64_t{1} << 40, 1}) + Position({int64_t{1} << 40}), "past the limit");
}

class Expressions : public TargetTest {
 protected:
  // Through an operator that has them as its outputs.
  static std::vector<Tensor> Evaluate(const Exprs& outputs) {
    static const Exprs* current = nullptr;
    RegisterOperators([](Registry& registry) {
      registry.Add(Schema("Expressions")
                       .Doc("The test's.")
                       .OutputList("Y")
                       .Expression([](const OpContext&, const Exprs&) { return *current; }));
    });
    current = &outputs;
    return RunOperator({"Expressions"}, {}, outputs.size(), options());
  }

  static std::vector<double> Values(const Expr& x) {
    return Evaluate({x})[0].Cast(kFloat64).ToVector<double>();
  }
};

TEST_P(Expressions, HaveSources) {
  EXPECT_THAT(Values(7), ElementsAre(7));
  EXPECT_THAT(Values(Position({2, 1, 2})), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(Values(UpperTriangle(2, 3, 1)), ElementsAre(0, 1, 1, 0, 0, 1));
  EXPECT_THAT(Values(LowerTriangle(2, 2, INT64_MIN)), ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(Values(BroadcastTo(Reshape(Vector({1, 2}), {2, 1}), {2, 2})),
              ElementsAre(1, 1, 2, 2));
}

TEST_P(Expressions, WrapAndSaturateAsDocumented) {
  EXPECT_THAT(Values(Vector<int8_t>({127, -128}) + 1), ElementsAre(-128, -127));
  EXPECT_THAT(Values(Vector<int8_t>({-128, -7}) / Vector<int8_t>({-1, 2})), ElementsAre(-128, -3));
  EXPECT_THAT(Values(ShiftRight(Vector<int32_t>({-1}), 28)), ElementsAre(15));
  EXPECT_THAT(Values(Cast(Vector({NAN, 1e20F, -2.9F}), kInt32)), ElementsAre(0, INT32_MAX, -2));
  EXPECT_THAT(Values(Cast(Vector({NAN, -0.0F, 0.1F}), kBool)), ElementsAre(1, 0, 1));
  EXPECT_THAT(Values(Max(Vector({NAN, -1}), 0)), ElementsAre(IsNan(), 0));
  EXPECT_ERROR(Values(1 / Position({2})), "division by zero");
}

TEST_P(Expressions, RoundHalvesOnceAtTheOutput) {
  const Expr x = Cast(Vector({2048}), kFloat16);
  EXPECT_THAT(Values(x + 1 + 1), ElementsAre(2050));
  EXPECT_THAT(Values(Cast(x + 1, kFloat16) + 1), ElementsAre(2048));
  // By way of a rounded float32 this would be a tie, and go down.
  EXPECT_THAT(Values(Cast(Vector<double>({2049 + 1e-9}), kFloat16)), ElementsAre(2050));
}

TEST_P(Expressions, NestAndShareReductions) {
  const Expr x = Cast(Position({2, 3}), kFloat32);
  const Expr largest = ReduceMax(x, {1});
  const std::vector<Tensor> y =
      Evaluate({largest, Reshape(largest, {2}), ReduceSum(x - largest, {0}), largest});
  EXPECT_THAT(y[1].shape(), ElementsAre(2));
  for (const int i : {0, 1, 3}) EXPECT_THAT(y[i].ToVector<float>(), ElementsAre(2, 5));
  EXPECT_THAT(y[2].ToVector<float>(), ElementsAre(-4, -2, 0));
  EXPECT_THAT(Values(ReduceSum(Position({0, 2}), {0})), ElementsAre(0, 0));
}

// The halves stay unrounded between the loops into which this is cut.
TEST_P(Expressions, MayBeAnyDepth) {
  Expr x = Cast(Vector({2048, 0}), kFloat16);
  for (int i = 0; i < 40'000; ++i) x = x + 1;
  EXPECT_THAT(Values(x), ElementsAre(42048, 40000));
}

DOPPIO_TEST_ON(Devices(), Expressions);

}  // namespace
}  // namespace doppio::test
