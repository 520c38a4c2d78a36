// Operators in a net that is loaded once and run many times.

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using RepeatedRuns = OperatorTest;
DOPPIO_TEST_ON(Devices(), RepeatedRuns);

TEST_P(RepeatedRuns, EachAnswersItsOwnInput) {
  Runner runner({.operators = {{"Add", {"X", "X"}, {"Y"}}}}, options());
  Workspace workspace;
  for (const Reals& values : {Reals{1, 2}, {1, 2}, {1, 2}, {3, 4}, {5, 6, 7}, {1, 2}}) {
    const Tensor x = Make({std::ssize(values)}, values);
    workspace.Feed("X", x);
    runner.Run(workspace);
    EXPECT_TRUE(
        Same(workspace.Fetch("Y"), Map(kFloat32, {x}, [](const Reals& v) { return 2 * v[0]; })));
  }
}

TEST_P(RepeatedRuns, StateAdvancesOnceARun) {
  Runner runner({.operators = {{"Add", {"S", "ONE"}, {"S"}}}}, options());
  Workspace workspace;
  workspace.Feed({{"S", Make({1}, {0})}, {"ONE", Make({1}, {1})}});
  for (int run = 1; run <= 5; ++run) {
    runner.Run(workspace);
    EXPECT_EQ(Values(workspace.Fetch("S"))[0], run);
  }
}

TEST_P(RepeatedRuns, AnInputWithTwoReadersStaysAsItWas) {
  Net net = {.external_outputs = {"Y"}};
  net.Add("Negative", {"X"}, {"N"});
  net.Add("Relu", {"X"}, {"R"});
  net.Add("Add", {"N", "R"}, {"Y"});
  Runner runner(net, options());
  Workspace workspace;
  for (const int64_t rows : {32, 32, 1, 64}) {
    workspace.Feed("X", Make({rows, 4}, Reals(rows * 4, -1)));
    runner.Run(workspace);
    EXPECT_EQ(Values(workspace.Fetch("Y")), Reals(rows * 4, 1));
    EXPECT_EQ(Values(workspace.Fetch("X")), Reals(rows * 4, -1));
  }
}

}  // namespace
}  // namespace doppio::test
