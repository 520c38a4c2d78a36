#include <gmock/gmock.h>

#include <memory>

#include "doppio/runtime/predictor.h"
#include "doppio/runtime/runner.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

ArgumentValue NetOf(std::vector<Operator> operators) {
  return std::make_shared<const Net>(Net{.operators = std::move(operators)});
}

Tensor Bool(bool value) { return Tensor::From<bool>({}, {value}); }

class ControlFlow : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    workspace_.Feed("x", Tensor::From<float>({2}, {1, -2}));
  }

  std::vector<float> Floats(const std::string& name) {
    return workspace_.Fetch(name).ToVector<float>();
  }

  Workspace workspace_;
};
DOPPIO_TEST_ON(Devices(), ControlFlow);

TEST_P(ControlFlow, IfRunsOneBranchAndReadsBlobsThatItDoesNotList) {
  Net net = {.external_outputs = {"z"}};
  net.Add("Add", {"x", "x"}, {"twice"});
  net.Add("If", {"go"}, {},
          {{"then_net", NetOf({{"Relu", {"twice"}, {"t"}}, {"Add", {"t", "x"}, {"y"}}})},
           {"else_net", NetOf({{"ReduceSum", {"twice"}, {"y"}}})}});
  net.Add("Negative", {"y"}, {"z"});
  Runner runner(net, options());
  for (const bool go : {true, false, true}) {
    workspace_.Feed("go", Bool(go));
    runner.Run(workspace_);
    EXPECT_EQ(Floats("z"), (go ? std::vector<float>{-3, 2} : std::vector<float>{2}));
  }
  EXPECT_FALSE(workspace_.Has("t"));
}

TEST_P(ControlFlow, ABranchThatIsNotTakenLeavesTheEarlierValue) {
  Net net = {.external_outputs = {"y"}};
  net.Add("Negative", {"x"}, {"y"});
  net.Add("If", {"go"}, {"y"}, {{"then_net", NetOf({{"Relu", {"x"}, {"y"}}})}});
  const Predictor predictor(std::move(workspace_), net, options());
  EXPECT_THAT(predictor.Run({{"go", Bool(true)}})["y"].ToVector<float>(), ElementsAre(1, 0));
  EXPECT_THAT(predictor.Run({{"go", Bool(false)}})["y"].ToVector<float>(), ElementsAre(-1, 2));
}

TEST_P(ControlFlow, WhileCarriesValuesFromRoundToRound) {
  Net net = {.external_outputs = {"y"}};
  net.Add("ConstantFill", {}, {"i"}, {{"shape", Ints{1}}, {"value", 0}});
  net.Add("Copy", {"x"}, {"sum"});
  net.Add("While", {"go"}, {},
          {{"cond_net", NetOf({{"LT", {"i", "n"}, {"go"}}})},
           {"loop_net", NetOf({{"Add", {"sum", "sum"}, {"sum"}}, {"Add", {"i", "one"}, {"i"}}})}});
  net.Add("Copy", {"sum"}, {"y"});
  workspace_.Feed("one", Count(1));
  Runner runner(net, options());
  for (const int rounds : {5, 0, 1}) {
    workspace_.Feed("n", Count(rounds));
    runner.Run(workspace_);
    EXPECT_THAT(Floats("y"), ElementsAre(1 << rounds, -(2 << rounds)));
  }
}

TEST_P(ControlFlow, APollThatThrowsStopsTheRun) {
  struct Stop {};
  int polls_left = 0;
  Options polled = options();
  polled.optimize = false;
  polled.poll = [&] {
    if (--polls_left == 0) throw Stop();
  };
  Net loop;
  loop.Add("While", {"go"}, {}, {{"loop_net", NetOf({{"Relu", {"x"}, {"y"}}})}});
  Runner endless(loop, polled);
  workspace_.Feed("go", Bool(true));
  polls_left = 20;
  EXPECT_THROW(endless.Run(workspace_), Stop);

  polled.device = kCpu;
  Runner straight({.operators = std::vector(30, Operator{"Add", {"x", "x"}, {"x"}})}, polled);
  polls_left = 20;
  EXPECT_THROW(straight.Run(workspace_), Stop);
  workspace_.Feed("x", Tensor::From<float>({1}, {1}));
  straight.Run(workspace_);
  EXPECT_THAT(Floats("x"), ElementsAre(1 << 30));
}

TEST_P(ControlFlow, DoSharesOnlyTheBlobsThatItNames) {
  Net net = {.external_outputs = {"y", "t"}};
  net.Add("Copy", {"x"}, {"t"});
  net.Add("CreateScope", {}, {"scope"});
  net.Add("Do", {"x", "scope"}, {"y", "scope"},
          {{"net", NetOf({{"Negative", {"in"}, {"t"}}, {"Relu", {"t"}, {"out"}}})},
           {"inner_blobs", Strings{"out", "in"}},
           {"outer_blobs_idx", Ints{1, 0}}});
  Runner(net, options()).Run(workspace_);
  EXPECT_THAT(Floats("y"), ElementsAre(0, 2));
  EXPECT_THAT(Floats("t"), ElementsAre(1, -2));

  net.operators.back().arguments["inner_blobs"] = Strings{"out", "other"};
  EXPECT_THAT([&] { Runner(net, options()).Run(workspace_); },
              ThrowsMessage<Error>(HasSubstr("`inner_blobs`")));

  net.operators.back().arguments["outer_blobs_idx"] = Ints{2, 0};
  EXPECT_THAT([&] { Runner(net, options()); }, ThrowsMessage<Error>(HasSubstr("operator 2, Do")));
}

TEST_P(ControlFlow, DefaultOutputsSeeInsideTheNets) {
  Net net;
  net.Add("Negative", {"x"}, {"t"});
  net.Add("If", {"go"}, {}, {{"then_net", NetOf({{"Relu", {"t"}, {"y"}}})}});
  net.Add("CreateScope", {}, {"scope"});
  net.Add("Do", {"x", "scope"}, {"scope"},
          {{"net", NetOf({{"Relu", {"in"}, {"local"}}})},
           {"inner_blobs", Strings{"in"}},
           {"outer_blobs_idx", Ints{0}}});
  EXPECT_THAT(DefaultOutputs(net), ElementsAre("y"));

  workspace_.Feed("go", Bool(false));
  Runner runner(net, options());
  EXPECT_FALSE(runner.Prepare(workspace_));
  runner.Run(workspace_);
  EXPECT_THAT([&] { Floats("y"); }, ThrowsMessage<Error>(HasSubstr("took a branch without it")));
}

TEST_P(ControlFlow, APredictorNeverHandsOutAWeight) {
  Net net = {.external_outputs = {"x"}};
  net.Add("If", {"go"}, {}, {{"then_net", NetOf({{"Negative", {"x"}, {"x"}}})}});
  const Predictor predictor(std::move(workspace_), net, options());
  NamedTensors outputs = predictor.Run({{"go", Bool(false)}});
  predictor.Run({{"go", Bool(true)}}, outputs);
  EXPECT_THAT(outputs["x"].ToVector<float>(), ElementsAre(-1, 2));
  EXPECT_THAT(predictor.Run({{"go", Bool(false)}})["x"].ToVector<float>(), ElementsAre(1, -2));
}

TEST_P(ControlFlow, ErrorsNameThePlaceInsideTheBranch) {
  Net net;
  net.Add("If", {"go"}, {},
          {{"then_net", NetOf({{"Relu", {"x"}, {"y"}}, {"Reluu", {"x"}, {"y"}}})}});
  EXPECT_THAT([&] { Runner(net, options()); },
              ThrowsMessage<Error>(HasSubstr("operator 0.then_net.1, Reluu")));

  net.operators[0].arguments["then_net"] = NetOf({{"Relu", {"x"}, {"y"}}});
  net.Add("Negative", {"y"}, {"z"});
  Runner runner(net, options());
  workspace_.Feed("go", Count(1));
  EXPECT_THAT([&] { runner.Run(workspace_); }, ThrowsMessage<Error>(HasSubstr("one bool")));
  workspace_.Feed("go", Bool(false));
  EXPECT_THAT([&] { runner.Run(workspace_); }, ThrowsMessage<Error>(HasSubstr("on every path")));
}

}  // namespace
}  // namespace doppio::test
