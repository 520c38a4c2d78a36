#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

class Print : public OperatorTest {
 protected:
  // What is written while the transpose of [[1,2],[3,4]] * run is printed on each run from 1.
  static std::string Printed(const Arguments& arguments, int runs) {
    Net net = {.external_outputs = {"T"}};
    net.Add("Transpose", {"X"}, {"T"});
    net.Add("Print", {"T"}, {}, arguments);
    Runner runner(net, options());
    Workspace workspace;
    testing::internal::CaptureStderr();
    for (int run = 1; run <= runs; ++run) {
      workspace.Feed("X", Generate({kInt32, {2, 2}}, [&](int64_t i) { return (i + 1) * run; }));
      runner.Run(workspace);
    }
    return testing::internal::GetCapturedStderr();
  }
};
DOPPIO_TEST_ON(Devices(), Print);

TEST_P(Print, WritesTheTensorToStderr) {
  EXPECT_EQ(Printed({}, 1), "T int32[2,2]:\n[[1 3]\n [2 4]]\n");
}

TEST_P(Print, ObeysLimitAndEveryN) {
  EXPECT_EQ(
      Printed({{"limit", 2}, {"every_n", 2}}, 4),
      "T int32[2,2], the first 2 elements:\n[1 3]\nT int32[2,2], the first 2 elements:\n[3 9]\n");
}

}  // namespace
}  // namespace doppio::test
