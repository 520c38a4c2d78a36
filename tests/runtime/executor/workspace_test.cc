// What a workspace holds after a run, and who sees it.

#include <memory>
#include <thread>

#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;

const std::vector<Operator> kChain = {
    {"Negative", {"X"}, {"A"}}, {"Add", {"A", "A"}, {"B"}}, {"Abs", {"B"}, {"Y"}}};

class Workspaces : public NetTest {
 protected:
  Workspaces() { workspace.Feed("X", Vector({1})); }
};

TEST_P(Workspaces, HoldTheOutputsAndSayHowToKeepTheRest) {
  Load(kChain, {"Y"}).Run(workspace);
  EXPECT_THAT(workspace.Names(), ElementsAre("X", "Y"));
  EXPECT_ERROR(workspace.Fetch("A"), "\"A\" was not kept", "external_output", "--output");
  EXPECT_ERROR(workspace.Fetch("Z"), "no blob named \"Z\"");
}

TEST_P(Workspaces, HoldWhatIsAskedFor) {
  Options chosen = options();
  chosen.outputs = {"A"};
  Runner(MakeNet(kChain, {"Y"}), chosen).Run(workspace);
  EXPECT_THAT(workspace.Names(), ElementsAre("A", "X", "Y"));
  chosen.keep_all = true;
  Runner(MakeNet(kChain, {"Y"}), chosen).Run(workspace);
  EXPECT_THAT(workspace.Names(), ElementsAre("A", "B", "X", "Y"));
}

TEST_P(Workspaces, HoldEveryBlobOfANetWithoutOutputs) {
  Load(kChain).Run(workspace);
  EXPECT_THAT(workspace.Names(), ElementsAre("A", "B", "X", "Y"));
  EXPECT_THAT(DefaultOutputs(MakeNet(kChain)), ElementsAre("Y"));
  EXPECT_THAT(DefaultOutputs(MakeNet(kChain, {"B", "A", "B"})), ElementsAre("B", "A"));
}

TEST_P(Workspaces, HoldABlobForAsLongAsItExists) {
  Runner runner = Load(kChain, {"Y"});
  runner.Run(workspace);
  workspace.Feed("B", Int32s({7, 7}));
  runner.Run(workspace);
  EXPECT_THAT(Values("B"), ElementsAre(-2));
  workspace.Remove("B");
  workspace.Remove("Y");
  runner.Run(workspace);
  EXPECT_THAT(workspace.Names(), ElementsAre("X", "Y"));
}

TEST_P(Workspaces, KeepResultsValidAfterLaterRunsAndTheirOwnEnd) {
  std::vector<Tensor> results;
  {
    Workspace local;
    Runner runner = Load(kChain, {"Y"});
    for (int run = 0; run < 9; ++run) {
      local.Feed("X", Vector({static_cast<float>(run)}));
      runner.Run(local);
      const Tensor y = run % 3 == 0 ? local.Fetch("Y") : local.Get("Y").tensor();
      results.push_back(run % 3 == 2 ? y.View(y.spec(), {}) : y);
    }
  }
  for (int run = 0; run < 9; ++run) {
    EXPECT_THAT(results[run].ToVector<float>(), ElementsAre(2 * run));
  }
}

TEST_P(Workspaces, KeepApartTwoNamesOfOneTensor) {
  Runner runner = Load({{"Add", {"X", "X"}, {"X"}}});
  runner.Run(workspace);
  workspace.Feed("twin", workspace.Get("X"));
  for (int run = 0; run < 3; ++run) runner.Run(workspace);
  EXPECT_THAT(Values("X"), ElementsAre(16));
  EXPECT_THAT(Values("twin"), ElementsAre(2));
}

TEST_P(Workspaces, TakeTurnsWithOneRunner) {
  Workspace other;
  other.Feed("X", Vector({3}));
  Runner runner = Load({{"Add", {"X", "X"}, {"X"}}});
  for (int run = 0; run < 3; ++run) {
    runner.Run(workspace);
    runner.Run(other);
  }
  EXPECT_THAT(Values("X"), ElementsAre(8));
  EXPECT_THAT(other.Fetch("X").ToVector<float>(), ElementsAre(24));
}

TEST_P(Workspaces, PassBlobsBetweenRunners) {
  Runner doubling = Load({{"Add", {"X", "X"}, {"X"}}});
  Runner on_cpu(MakeNet({{"Negative", {"X"}, {"X"}}}));
  Runner reader = Load(kChain, {"B"});
  for (const float expected : {4, -8, 16, -32}) {
    doubling.Run(workspace);
    on_cpu.Run(workspace);
    reader.Run(workspace);
    EXPECT_THAT(Values("B"), ElementsAre(expected));
  }
}

TEST_P(Workspaces, AreReadButNotWrittenThroughTheirChildren) {
  Workspace child = workspace.Child();
  Runner runner = Load({{"Add", {"X", "X"}, {"X"}}});
  for (int run = 0; run < 3; ++run) runner.Run(child);
  EXPECT_THAT(child.Fetch("X").ToVector<float>(), ElementsAre(8));
  EXPECT_THAT(Values("X"), ElementsAre(1));

  child.Remove("X");
  workspace.Feed("X", Vector({5}));
  workspace = Workspace();
  runner.Run(child);
  EXPECT_THAT(child.Fetch("X").ToVector<float>(), ElementsAre(10));
}

TEST_P(Workspaces, ShowLaterFeedsToTheirGrandchildren) {
  Workspace child = workspace.Child();
  Workspace grandchild = child.Child();
  Runner runner = Load(kChain, {"Y"});
  for (const float x : {2, 3, 4}) {
    (x < 4 ? workspace : child).Feed("X", Vector({x}));
    runner.Run(grandchild);
    EXPECT_THAT(grandchild.Fetch("Y").ToVector<float>(), ElementsAre(2 * x));
  }
  EXPECT_THAT(child.Names(), ElementsAre("X"));
}

TEST_P(Workspaces, ServeChildrenOnManyThreads) {
  Floats results(4);
  std::vector<std::jthread> threads;
  for (float& result : results) {
    threads.emplace_back([&] {
      Workspace child = workspace.Child();
      child.Feed("S", Vector({0}));
      Runner runner = Load({{"Add", {"S", "X"}, {"S"}}});
      for (int run = 0; run < 100; ++run) runner.Run(child);
      result = child.Fetch("S").ToVector<float>()[0];
    });
  }
  threads.clear();
  EXPECT_EQ(results, Floats(4, 100));
}

TEST_P(Workspaces, KeepAllOfAnInitNetButLetFeedsWin) {
  const Net init = MakeNet({{"Negative", {"X"}, {"A"}},
                            {"ConstantFill", {"A"}, {"X"}, {{"value", 9.0F}}},
                            {"ConstantFill", {"A"}, {"W"}, {{"value", 3.0F}}}},
                           {"W"});
  RunInitNet(init, workspace, options());
  EXPECT_THAT(Values("X"), ElementsAre(1));
  EXPECT_THAT(Values("A"), ElementsAre(-1));
  EXPECT_THAT(Values("W"), ElementsAre(3));
}

TEST_P(Workspaces, DoNotShareMemoryWithTheConstantsOfANet) {
  const Arguments two = {{"shape", Ints{1}}, {"values", Floats{2}}};
  Runner fill = Load({{"GivenTensorFill", {}, {"W"}, two}});
  Runner square = Load({{"Mul", {"W", "W"}, {"W"}}});
  for (int round = 0; round < 3; ++round) {
    fill.Run(workspace);
    square.Run(workspace);
    EXPECT_THAT(Values("W"), ElementsAre(4));
  }
}

DOPPIO_TEST_ON(Devices(), Workspaces);

TEST(Workspace, HoldsObjectsThatAreNotTensors) {
  Workspace workspace;
  workspace.Feed("count", std::make_shared<int>(3));
  EXPECT_EQ(*workspace.Get("count").object<int>(), 3);
  EXPECT_ERROR(workspace.Get("count").object<float>(), "type");
  EXPECT_ERROR(workspace.Fetch("count"), "\"count\" does not hold a tensor");
  EXPECT_ERROR(workspace.Feed("empty", Tensor()), "\"empty\"", "holds nothing");
}

}  // namespace
}  // namespace doppio::test
