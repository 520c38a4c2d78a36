// Memory over many runs and shapes, and the cost of ten times the data.

#include <algorithm>
#include <ctime>
#include <functional>
#include <limits>
#include <utility>

#include "doppio/runtime/gradients.h"
#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/heap.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

// `step` is given the numbers from 0 on. The first fifth warm the caches up.
int64_t Growth(int steps, const std::function<void(int)>& step) {
  int64_t warm = 0;
  for (int i = 0; i < steps; ++i) {
    if (i == steps / 5) warm = HeapBytes();
    step(i);
  }
  return HeapBytes() - warm;
}

class LongRuns : public NetTest {};

TEST_P(LongRuns, TheMemoryOfOneHugeRequestGoesBack) {
  if (!device().is_cpu() || HeapBytes() == 0) GTEST_SKIP() << "It measures malloc's heap";
  Runner runner = Load(
      {{"MatMul", {"x", "x"}, {"square"}, {{"trans_b", 1}}}, {"SumElements", {"square"}, {"y"}}},
      {"y"});
  const auto run = [&](int64_t rows) {
    workspace.Feed("x", Full({rows, 1}, 0));
    runner.Run(workspace);
    return HeapBytes();
  };
  const int64_t small = run(2);
  EXPECT_GT(run(5000) - small, 90 << 20);
  for (int i = 0; i < 10; ++i) run(3);
  EXPECT_LT(run(3) - small, 1 << 20);
}

TEST_P(LongRuns, AMillionStepsOfTrainingLeaveMemoryFlat) {
  Net init = MakeNet({{"ConstantFill", {}, {"w"}, {{"shape", Ints{2}}}}});
  Net net =
      MakeNet({{"Sub", {"w", "x"}, {"error"}}, {"SumSqrElements", {"error"}, {"loss"}}}, {"loss"});
  AddOptimizer(init, net, AddGradients(net, "loss", {{"w"}}));
  RunInitNet(init, workspace, options());
  workspace.Feed("x", Vector({1, 2}));
  Runner runner(net, options());
  EXPECT_LT(Growth(1'000'000, [&](int) { runner.Launch(workspace); }), 64 << 10);
  runner.Wait();
  EXPECT_EQ(*workspace.Fetch(kOptimizerIteration).data<int64_t>(), 1'000'000);
}

TEST_P(LongRuns, TenThousandShapesLeaveMemoryFlat) {
  Net net = MakeNet({{"Add", {"x", "x"}, {"y"}}, {"Softmax", {"y"}, {"y"}, {{"axis", 2}}}}, {"y"});
  // A GPU tunes a layer for each shape, which would take hours here.
  if (device().is_cpu()) {
    net.Add("Conv", {"y", "w"}, {"y"}, {{"pads", Ints{1, 1}}, {"kernels", Ints{3}}});
    net.Add("Attention", {"y", "y", "y"}, {"y"});
  }
  workspace.Feed("w", Full({2, 2, 3}, 1));
  const Predictor predictor(std::move(workspace), net, {.device = device(), .threads = 1});
  // Large and small shapes are mixed, so that the arenas reach their size early.
  const auto run_at = [&](int i) {
    const Shape shape = {100 - i % 100, 2, 1 + (i / 100 + i) % 100};
    EXPECT_EQ(predictor.Run({{"x", Full(shape, 1)}}).at("y").shape(), shape);
  };
  EXPECT_LT(Growth(10'000, run_at), 1 << 20);
}

DOPPIO_TEST_ON((std::vector<Target>{{kCpu}, {kCuda}}), LongRuns);

// Both sizes are past the caches. A square law would cost ten times as much an element.
TEST(LargeTensors, CostTimeAndMemoryInProportion) {
  const auto cost_a_row = [](int64_t rows) {
    const int64_t before = HeapBytes();
    Workspace workspace;
    workspace.Feed({{"x", Full({rows, 256}, 1)}, {"w", Full({32, 256}, 1)}});
    Runner runner(MakeNet({{"LayerNorm", {"x"}, {"y"}},
                           {"Gelu", {"y"}, {"y"}},
                           {"FC", {"y", "w"}, {"y"}},
                           {"ReduceFrontSum", {"y"}, {"y"}}},
                          {"y"}),
                  {.threads = 1});
    std::clock_t least = std::numeric_limits<std::clock_t>::max();
    for (int run = 0; run < 4; ++run) {
      const std::clock_t start = std::clock();
      runner.Run(workspace);
      least = std::min(least, std::clock() - start);
    }
    return std::pair{static_cast<double>(least) / rows,
                     static_cast<double>(HeapBytes() - before) / rows};
  };
  const auto [time, memory] = cost_a_row(30'000);
  const auto [large_time, large_memory] = cost_a_row(300'000);
  EXPECT_LT(large_time, 3 * time);
  EXPECT_LE(large_memory, 1.1 * memory);
}

}  // namespace
}  // namespace doppio::test
