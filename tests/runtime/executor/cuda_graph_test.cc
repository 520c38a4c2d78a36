// Nets of several steps, which a GPU replays once it has seen their addresses twice.

#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Y = sum(A) * max(B), in two branches and a step that joins them.
const std::vector<Operator> kBranches = {
    {"ReduceSum", {"A"}, {"a"}}, {"ReduceMax", {"B"}, {"b"}}, {"Mul", {"a", "b"}, {"Y"}}};

class CudaGraphs : public NetTest {};

TEST_P(CudaGraphs, StartIndependentBranchesTogether) {
  workspace.Feed({{"A", Full({1 << 20}, 1)}, {"B", Full({1000}, 2)}});
  Runner runner = Load({kBranches[0], kBranches[1]}, {"a", "b"});
  EXPECT_THAT(runner.Explain(workspace), HasSubstr("CUDA Graph; 2 can start at once"));
  for (int run = 0; run < 5; ++run) {
    workspace.Feed("B", Full({1000}, static_cast<float>(run)));
    runner.Run(workspace);
    EXPECT_THAT(Values("a"), ElementsAre(1 << 20));
    EXPECT_THAT(Values("b"), ElementsAre(run));
  }
}

TEST_P(CudaGraphs, FollowAlternatingAddressesAndShapes) {
  workspace.Feed("B", Vector({1, 2}));
  Runner runner = Load(kBranches, {"Y"});
  for (const int count : {2, 20}) {  // Fewer sets of addresses than are remembered, then more.
    std::vector<Tensor> buffers(count);
    for (int i = 0; i < count; ++i) buffers[i] = Full({i == 1 ? 1 << 20 : 4}, i).To(device());
    for (int run = 0; run < 4 * count; ++run) {
      const int i = run % count;
      workspace.Feed("A", buffers[i]);
      runner.Run(workspace);
      EXPECT_THAT(Values("Y"), ElementsAre(2 * i * buffers[i].size()));
    }
  }
}

TEST_P(CudaGraphs, ReadStateBeforeABranchOverwritesIt) {
  constexpr int kSize = 1 << 20;
  workspace.Feed({{"S", Full({kSize}, 0)}, {"ONE", Vector({1})}, {"total", Vector({0})}});
  Runner runner = Load({{"ReduceMin", {"S"}, {"low"}},
                        {"Add", {"S", "ONE"}, {"S"}},
                        {"Add", {"total", "low"}, {"total"}}},
                       {"total"});
  runner.Prepare(workspace);
  for (int run = 0; run < 20; ++run) runner.Launch(workspace);
  runner.Wait();
  EXPECT_EQ(Values("S"), Floats(kSize, 20));
  EXPECT_THAT(Values("total"), ElementsAre(190));
}

TEST_P(CudaGraphs, DrawNewRandomNumbersOnEachReplay) {
  const Net net = MakeNet({{"UniformFill", {}, {"R"}, {{"shape", Ints{100}}}},
                           {"ReduceMax", {"R"}, {"M"}},
                           {"Sub", {"R", "M"}, {"Y"}}},
                          {"Y"});
  Runner on_gpu(net, options());
  Runner on_cpu(net);
  for (int run = 0; run < 6; ++run) {
    Workspace expected;
    on_cpu.Run(expected);
    on_gpu.Run(workspace);
    EXPECT_EQ(Values("Y"), expected.Fetch("Y").ToVector<float>());
  }
}

TEST_P(CudaGraphs, ReportAFaultAtWaitAndGoOn) {
  workspace.Feed("A", Int32s({6, 8}));
  Runner runner = Load({{"ReduceMin", {"B"}, {"b"}}, {"Div", {"A", "b"}, {"Y"}}}, {"Y"});
  for (const int divisor : {2, 2, 2, 0, 2, 0, 0, 2}) {
    workspace.Feed("B", Int32s({divisor, 9}));
    runner.Launch(workspace);
    if (divisor == 0) {
      EXPECT_ERROR(runner.Wait(), "operator 1", "Div", "zero");
    } else {
      runner.Wait();
      EXPECT_THAT(workspace.Fetch("Y").ToVector<int32_t>(), ElementsAre(3, 4));
    }
  }
}

TEST_P(CudaGraphs, ShareAPassBetweenTwoReductionsAlongOneAxis) {
  const auto reduce = [](const char* type, const char* input, const char* output, int64_t axis) {
    return Operator{type, {input}, {output}, {{"axes", Ints{axis}}}};
  };
  workspace.Feed("A", Full({500, 37}, 3));
  for (const auto& [type, axis, steps, result] : {std::tuple{"ReduceSum", 0, 1, Floats(37, 4500)},
                                                  {"ReduceSum", 1, 2, Floats(500, 333)},
                                                  {"ReduceMax", 0, 1, Floats(37, 9)}}) {
    Runner runner = Load({reduce("ReduceSum", "A", "sum", 0),
                          {"Sqr", {"A"}, {"square"}},
                          reduce(type, "square", "Y", axis)},
                         {"sum", "Y"});
    EXPECT_EQ(runner.Profile(workspace).size(), steps);
    EXPECT_EQ(Values("sum"), Floats(37, 1500));
    EXPECT_EQ(Values("Y"), result);
  }
}

DOPPIO_TEST_ON(std::vector<Target>{{kCuda}}, CudaGraphs);

}  // namespace
}  // namespace doppio::test
