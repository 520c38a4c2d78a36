// Tensors past 2^31 and 2^32 elements. On the CPU a test holds one at a time, of a byte an element.

#include <cstring>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

constexpr int64_t kSides[] = {46341, 65537};

// Whether the `count` bytes from `begin` on all hold `value`.
bool AllAre(const uint8_t* begin, int64_t count, uint8_t value) {
  return count == 0 || (begin[0] == value && std::memcmp(begin, begin + 1, count - 1) == 0);
}

using Large = OperatorTest;
DOPPIO_TEST_ON((std::vector<Target>{{kCpu}, {kCuda}}), Large);

// Unoptimized too, since it has no intermediate result to store.
using LargeInPlace = OperatorTest;
DOPPIO_TEST_ON(Devices(), LargeInPlace);

TEST_P(LargeInPlace, TrilOfOnes) {
  for (const int64_t n : kSides) {
    Net net = {.external_outputs = {"X"}};
    net.Add("Tril", {"X"}, {"X"});
    Workspace workspace;
    {
      const Tensor ones({kBool, {n, n}});
      std::memset(ones.raw_data(), 1, ones.bytes());
      workspace.Feed("X", ones.To(device()));
    }
    Runner(net, options()).Run(workspace);
    const Tensor y = workspace.Fetch("X");
    for (int64_t i = 0; i < n; ++i) {
      const uint8_t* row = static_cast<const uint8_t*>(y.raw_data()) + i * n;
      ASSERT_TRUE(AllAre(row, i + 1, 1) && AllAre(row + i + 1, n - i - 1, 0)) << i << " of " << n;
    }
  }
}

TEST_P(Large, AddOfAColumnAndARow) {
  constexpr int64_t kPeriod = 251;
  for (const int64_t n : kSides) {
    const Tensor column = Generate({kUInt8, {n, 1}}, [](int64_t i) { return i % kPeriod; });
    const Tensor ramp = Generate({kUInt8, {n + kPeriod}}, [](int64_t i) { return i; });
    const Tensor y = Apply("Add", {column, ramp.View({kUInt8, {n}}, {1})});
    for (int64_t i = 0; i < n; ++i) {
      ASSERT_EQ(std::memcmp(y.data<uint8_t>() + i * n, ramp.data<uint8_t>() + i % kPeriod, n), 0)
          << i << " of " << n;
    }
  }
}

TEST_P(Large, SumsOfAllElementsAndOfColumns) {
  for (const int64_t n : kSides) {
    const Tensor x({kUInt8, {n, n}});
    std::memset(x.raw_data(), 1, x.bytes());
    x.data<uint8_t>()[n * n - 1] = 101;
    Net net = {.external_outputs = {"total", "columns"}};
    net.Add("Cast", {"X"}, {"wide"}, {{"to", "int64"}});
    net.Add("SumElements", {"wide"}, {"total"});
    net.Add("ReduceFrontSum", {"X"}, {"columns"});
    Workspace workspace;
    workspace.Feed("X", x);
    Runner(net, options()).Run(workspace);
    EXPECT_EQ(Values(workspace.Fetch("total"))[0], n * n + 100);
    EXPECT_TRUE(Same(workspace.Fetch("columns"),
                     Generate({kUInt8, {n}}, [&](int64_t i) { return i == n - 1 ? n + 100 : n; })));
  }
}

// Each image is a multiple of one picture, and so must its result be.
TEST_P(Large, ConvolutionAndPooling) {
  if (device().is_cpu()) GTEST_SKIP() << "the CPU would take minutes";
  const auto signs = [](int64_t i) { return i * i / 7 % 3 - 1; };
  Workspace workspace;
  workspace.Feed("factors", Generate({kFloat16, {2051, 1, 1, 1}}, [](int64_t i) { return i % 3; }));
  workspace.Feed("picture", Generate({kFloat16, {1, 128, 128, 64}}, signs));
  workspace.Feed("w", Generate({kFloat16, {64, 3, 3, 64}}, signs));
  Net net = {.external_outputs = {"error", "largest"}};
  const Arguments window = {{"order", "NHWC"}, {"kernel", 3}, {"pad", 1}};
  net.Add("Mul", {"factors", "picture"}, {"batch"});
  for (const std::string name : {"batch", "picture"}) {
    net.Add("Conv", {name, "w"}, {name + "_sums"}, window);
    net.Add("MaxPool", {name + "_sums"}, {name + "_peaks"}, window);
  }
  net.Add("Mul", {"factors", "picture_peaks"}, {"expected"});
  net.Add("NE", {"batch_peaks", "expected"}, {"differs"});
  net.Add("ReduceMax", {"differs"}, {"error"});
  net.Add("ReduceMax", {"batch_peaks"}, {"largest"});
  Runner(net, options()).Run(workspace);
  EXPECT_EQ(Values(workspace.Fetch("error"))[0], 0);
  EXPECT_GT(Values(workspace.Fetch("largest"))[0], 0);
}

}  // namespace
}  // namespace doppio::test
