// Broadcasts, views, alignments and in-place writes. All pointwise operators share this code, so
// Sub stands for them, in each element size.

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

constexpr DType kWidths[] = {kInt8, kFloat16, kFloat32, kInt64};

Tensor Subtracted(const Tensor& a, const Tensor& b) {
  return Map(a.dtype(), {a, b}, [](const Reals& x) { return x[0] - x[1]; });
}

using Layout = OperatorTest;
DOPPIO_TEST_ON(DevicesAndInstructionSets(), Layout);

TEST_P(Layout, BroadcastsAsNumPy) {
  const std::pair<Shape, Shape> shapes[] = {
      {{}, {}},
      {{kOddSize}, {}},
      {{1}, {kOddSize}},
      {{5, 67}, {67}},
      {{5, 64}, {64}},
      {{67, 3}, {3}},
      {{5, 67}, {5, 1}},
      {{67, 1}, {1, 5}},
      {{2, 3, 4, 8}, {3, 1, 1}},
      {{3, 1, 5, 1}, {4, 1, 7}},
      {{2, 1, 2, 1, 2, 1, 2, 1, 3}, {2, 1, 2, 1, 2, 1, 2, 1}},
      {Shape(kMaxRank, 1), {3}},
      {{0, 3}, {1, 3}},
      {{2, 1}, {0}},
  };
  for (const DType dtype : kWidths) {
    for (const auto& [left, right] : shapes) {
      const Tensor a = Sample({dtype, left}, 1);
      const Tensor b = Sample({dtype, right}, 2);
      EXPECT_TRUE(Same(Apply("Sub", {a, b}), Subtracted(a, b))) << a.spec() << b.spec();
    }
  }
}

TEST_P(Layout, ASizeOfOneStretchesToZero) {
  const Tensor empty = Sample({kFloat32, {0, 3}});
  EXPECT_TRUE(Same(Apply("Add", {empty, Make({1, 3}, {1, 2, 3})}), empty));
}

TEST_P(Layout, BroadcastsAsCaffe2AndPaddlePaddle) {
  const Shape whole = {2, 3, 4, 5};
  const struct {
    Arguments arguments;
    Shape given, lined_up;
  } cases[] = {
      {{{"broadcast", 1}}, {4, 5}, {4, 5}},
      {{{"broadcast", 1}}, {1, 1, 1, 1, 1}, {}},
      {{{"broadcast", 1}, {"axis", 0}}, {2}, {2, 1, 1, 1}},
      {{{"broadcast", 1}, {"axis", 1}}, {3, 4}, {3, 4, 1}},
      {{{"broadcast", 1}, {"axis", 0}}, {1, 3, 1}, {3, 1, 1}},
      {{{"broadcast", 1}, {"axis_str", "C"}}, {3}, {3, 1, 1}},
      {{{"broadcast", 1}, {"axis_str", "C"}, {"order", "NHWC"}}, {5}, {5}},
      {{{"align_axis", 1}}, {3, 1, 5}, {3, 1, 5}},
      {{{"align_axis", 0}}, {2, 3}, {2, 3, 1, 1}},
  };
  const Tensor a = Sample({kFloat32, whole});
  for (const auto& [arguments, given, lined_up] : cases) {
    const Tensor b = Sample({kFloat32, given}, 1);
    EXPECT_TRUE(Same(Apply("Sub", {a, b}, arguments), Subtracted(a, Reshaped(b, lined_up))))
        << StrCat(given);
  }
}

TEST_P(Layout, TheFormOfBroadcastDecidesWhereAVectorGoes) {
  const Tensor v = Make({2}, {1, 2});
  const Tensor zeros = Make({2, 2}, Reals(4, 0));
  EXPECT_TRUE(
      Same(Apply("Add", {zeros, v}, {{"broadcast", 1}, {"axis", 0}}), Make({2, 2}, {1, 1, 2, 2})));
  EXPECT_TRUE(Same(Apply("Add", {zeros, v}), Make({2, 2}, {1, 2, 1, 2})));
  EXPECT_TRUE(Same(Apply("Sub", {v, Make({2, 3}, Reals(6, 0))}, {{"align_axis", 0}}),
                   Make({2, 3}, {1, 1, 1, 2, 2, 2})));
}

TEST_P(Layout, ReadsBorrowedMemoryAtOddOffsetsAndSizes) {
  for (const DType dtype : kWidths) {
    for (const int64_t size : {1, 2, 15, 16, 17, 63, 64, 65, 4099}) {
      const Tensor a = Sample({dtype, {size}}, 1);
      const Tensor b = Sample({dtype, {size}}, 2);
      const Tensor expected = Subtracted(a, b);
      for (const auto& [first, second] : {std::pair(0, 0), {1, 1}, {0, 3}, {2, 4}}) {
        const Tensors inputs = {LaidOut(a, device(), first), LaidOut(b, device(), second)};
        EXPECT_TRUE(Same(Apply("Sub", inputs), expected)) << a.spec() << " at " << second;
      }
    }
  }
}

TEST_P(Layout, ReadsViews) {
  for (const DType dtype : kWidths) {
    const Tensor a = Sample({dtype, {3, 37, 70}}, 1);
    const Tensor b = Sample({dtype, {37, 70}}, 2);
    const Tensor expected = Subtracted(a, b);
    const Tensor transposed = LaidOut(b, device(), 0, {1, 37});
    const Tensor padded = LaidOut(a, device(), 0, {3000, 80, 1});
    EXPECT_TRUE(Same(Apply("Sub", {a, transposed}), expected)) << dtype;
    EXPECT_TRUE(Same(Apply("Sub", {padded, Scattered(b, device())}), expected)) << dtype;
    EXPECT_TRUE(Same(Apply("Sub", {Scattered(a, kCpu), b}), expected)) << dtype;
  }
}

TEST_P(Layout, WritesInPlace) {
  for (const DType dtype : kWidths) {
    const Tensor matrix = Sample({dtype, {5, 67}}, 1);
    const Tensor row = Sample({dtype, {67}}, 2);
    EXPECT_TRUE(Same(ApplyInPlace("Sub", {matrix, row}, 0), Subtracted(matrix, row)));
    EXPECT_TRUE(Same(ApplyInPlace("Sub", {row, matrix}, 1), Subtracted(row, matrix)));
    EXPECT_TRUE(Same(ApplyInPlace("Cast", {row}, 0, {{"to", "float64"}}),
                     Make({kFloat64, {67}}, Values(row))));
  }
}

TEST_P(Layout, WritesInPlaceWhileReadingAViewOfTheSameBlob) {
  const Tensor x = Sample({kInt32, {67, 67}});
  Net net = {.external_outputs = {"X"}};
  net.Add("Transpose", {"X"}, {"T"});
  net.Add("Sub", {"X", "T"}, {"X"});
  Workspace workspace;
  workspace.Feed("X", x.To(device()).Clone());
  Runner(net, options()).Run(workspace);
  EXPECT_TRUE(Same(workspace.Fetch("X"), Subtracted(x, x.View(x.spec(), {1, 67}))));
}

TEST_P(Layout, ThreadsShareALargeBroadcast) {
  const Tensor a = Sample({kInt32, {331, 1}}, 1);
  const Tensor b = Sample({kInt32, {521}}, 2);
  static const Tensor kExpected = Subtracted(a, b);
  Options threaded = options();
  threaded.threads = 3;
  EXPECT_TRUE(Same(RunOperator({"Sub"}, {a, b}, 1, threaded)[0], kExpected));
}

}  // namespace
}  // namespace doppio::test
