// uint32 and uint64, whose high bit the engines would take for a sign.

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

class UnsignedTest : public OperatorTest {
 protected:
  template <class T>
  static void CheckArithmetic() {
    constexpr T kMost = std::numeric_limits<T>::max();
    const std::vector<T> edges = {
        1, 2, 3, 31, 1000003, kMost / 2, kMost / 2 + 1, kMost / 2 + 2, kMost - 1, kMost};
    const Tensor column = Tensor::From({std::ssize(edges), 1}, edges);
    const Tensor row = Tensor::From({std::ssize(edges)}, edges);
    const auto check = [&](const char* type, auto function) {
      std::vector<decltype(function(T(), T()))> expected;
      for (const T a : edges)
        std::ranges::transform(edges, std::back_inserter(expected),
                               [&](T b) { return function(a, b); });
      EXPECT_EQ(Apply(type, {column, row}).template ToVector<decltype(function(T(), T()))>(),
                expected)
          << type;
    };
    check("Mul", std::multiplies<T>());
    check("Div", std::divides<T>());
    check("Remainder", std::modulus<T>());
    check("LT", std::less<T>());
    check("Max", [](T a, T b) { return std::max(a, b); });
    check("ShiftRight", [](T a, T b) -> T { return b < 8 * sizeof(T) ? a >> b : 0; });
    check("ShiftLeft", [](T a, T b) -> T { return b < 8 * sizeof(T) ? a << b : 0; });
    EXPECT_EQ(Apply("Cast", {row}, {{"to", "float32"}}).template ToVector<float>(),
              Floats(edges.begin(), edges.end()));
    EXPECT_EQ(Apply("ReduceMax", {row}).template ToVector<T>(), std::vector{kMost});
    // NOLINTNEXTLINE(bugprone-integer-division)
    const Tensor high = Tensor::From<double>({1}, {static_cast<double>(kMost / 4 + 1) * 3});
    EXPECT_EQ(
        Apply("Cast", {high}, {{"to", std::string(Name(DTypeOf<T>()))}}).template ToVector<T>(),
        std::vector<T>{(kMost / 4 + 1) * 3});
  }
};
DOPPIO_TEST_ON(Devices(), UnsignedTest);

TEST_P(UnsignedTest, Uint32IsAsInCpp) { CheckArithmetic<uint32_t>(); }
TEST_P(UnsignedTest, Uint64IsAsInCpp) { CheckArithmetic<uint64_t>(); }

}  // namespace
}  // namespace doppio::test
