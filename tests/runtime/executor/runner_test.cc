// One loaded net over many runs: new buffers, new shapes, state, and failures.

#include <memory>
#include <set>
#include <utility>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

class Runs : public NetTest {};

TEST_P(Runs, AnswerTheirOwnFreshBuffers) {
  Runner runner = Load({{"Add", {"X", "X"}, {"Y"}}}, {"Y"});
  for (Floats x : std::vector<Floats>{{1, 2}, {1, 2}, {1, 2}, {3, 4}, {5, 6, 7}, {1, 2}}) {
    workspace.Feed("X", Vector(x).To(device()));
    runner.Run(workspace);
    for (float& value : x) value *= 2;
    EXPECT_EQ(Values("Y"), x);
  }
}

TEST_P(Runs, SeeABorrowedBufferThatIsChangedAndFedAgain) {
  Runner runner = Load({{"Negative", {"X"}, {"X"}}}, {"X"});
  float buffer = 0;
  for (int run = 1; run <= 4; ++run) {
    buffer = static_cast<float>(run);
    workspace.Feed("X", Tensor::Borrow(&buffer, {}));
    runner.Run(workspace);
    EXPECT_THAT(Values("X"), ElementsAre(-run));
    EXPECT_EQ(buffer, run);
  }
}

TEST_P(Runs, AdvanceStateExactlyOnce) {
  workspace.Feed({{"S", Vector({0})}, {"ONE", Vector({1})}});
  Runner runner = Load({{"Add", {"S", "ONE"}, {"S"}}});
  for (int run = 1; run <= 5; ++run) {
    runner.Prepare(workspace);
    runner.Explain(workspace);
    runner.Dot(workspace);
    run == 3 ? void(runner.Profile(workspace)) : runner.Run(workspace);
    EXPECT_THAT(Values("S"), ElementsAre(run));
  }
}

TEST_P(Runs, SwapTwoStateBlobs) {
  workspace.Feed({{"A", Vector({1})}, {"B", Vector({2})}});
  Runner runner =
      Load({{"Alias", {"A"}, {"T"}}, {"Alias", {"B"}, {"A"}}, {"Alias", {"T"}, {"B"}}}, {"A"});
  for (int run = 1; run <= 5; ++run) {
    runner.Run(workspace);
    EXPECT_THAT(Values("A"), ElementsAre(1 + run % 2));
    EXPECT_THAT(Values("B"), ElementsAre(2 - run % 2));
  }
}

TEST_P(Runs, TransposeStateInPlace) {
  workspace.Feed("S", Tensor::From<float>({2, 2}, {1, 2, 3, 4}));
  Runner runner = Load({{"Transpose", {"S"}, {"T"}}, {"Sub", {"S", "T"}, {"S"}}}, {"S"});
  for (const float corner : {1, 2, 4, 8}) {
    runner.Run(workspace);
    EXPECT_THAT(Values("S"), ElementsAre(0, -corner, corner, 0));
  }
}

TEST_P(Runs, LeaveAFeedOfTwoReadersAloneAtChangingShapes) {
  Runner runner =
      Load({{"Negative", {"X"}, {"N"}}, {"Relu", {"X"}, {"R"}}, {"Add", {"N", "R"}, {"Y"}}}, {"Y"});
  for (const Device home : {kCpu, device()}) {
    for (const int64_t rows : {32, 32, 1, 64}) {
      workspace.Feed("X", Full({rows, 4}, -1).To(home));
      runner.Run(workspace);
      EXPECT_EQ(Values("Y"), Floats(rows * 4, 1));
      EXPECT_EQ(Values("X"), Floats(rows * 4, -1));
    }
  }
}

TEST_P(Runs, GiveAShortcutTheValueFromBeforeTheNorm) {
  workspace.Feed({{"X", Tensor::From<float>({1, 1, 1, 2}, {1, 2})}, {"W", Full({1, 1, 1, 1}, 2)}});
  workspace.Feed({{"scale", Vector({6})}, {"bias", Vector({10})}});
  workspace.Feed({{"mean", Vector({1})}, {"var", Vector({4})}});
  Load({{"Conv", {"X", "W"}, {"A"}, {{"kernel", 1}}},
        {"SpatialBN", {"A", "scale", "bias", "mean", "var"}, {"B"}, {{"is_test", 1}}},
        {"Add", {"A", "B"}, {"Y"}}},
       {"Y"})
      .Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(FloatNear(2 + 13, 1e-3), FloatNear(4 + 19, 1e-3)));
}

TEST_P(Runs, DrawNewRandomNumbersInASeriesThatTheSeedFixes) {
  const auto series = [&](Options chosen) {
    Runner runner(MakeNet({{"UniformFill", {}, {"R"}, {{"shape", Ints{8}}}}}), std::move(chosen));
    std::vector<Floats> drawn;
    for (int run = 0; run < 4; ++run) {
      runner.Run(workspace);
      drawn.push_back(Values("R"));
    }
    return drawn;
  };
  const std::vector<Floats> drawn = series(options());
  EXPECT_EQ(std::set(drawn.begin(), drawn.end()).size(), drawn.size());
  EXPECT_EQ(drawn, series({}));
  EXPECT_NE(drawn, series({.seed = 1}));
}

TEST_P(Runs, FollowShapesThatDependOnFedOrComputedValues) {
  const Arguments as_shape = {{"input_as_shape", 1}, {"value", 2.0F}};
  Runner runner = Load({{"ConstantFill", {"N"}, {"A"}, as_shape},
                        {"Add", {"N", "N"}, {"M"}},
                        {"ConstantFill", {"M"}, {"B"}, as_shape},
                        {"SumElements", {"A"}, {"S"}},
                        {"Mul", {"B", "S"}, {"Y"}}},
                       {"Y"});
  for (const int n : {2, 2, 2, 3, 0, 2}) {
    workspace.Feed("N", Int32s({n}).To(device()));
    runner.Run(workspace);
    EXPECT_EQ(Values("Y"), Floats(2 * static_cast<size_t>(n), 4.0F * n));
    EXPECT_THAT(workspace.Names(), ElementsAre("N", "Y"));
  }
}

TEST_P(Runs, FollowAShapeThatIsState) {
  workspace.Feed({{"N", Int32s({0})}, {"ONE", Int32s({1})}});
  Runner runner =
      Load({{"ConstantFill", {"N"}, {"Y"}, {{"input_as_shape", 1}}}, {"Add", {"N", "ONE"}, {"N"}}},
           {"Y"});
  for (int run = 0; run < 5; ++run) {
    runner.Run(workspace);
    EXPECT_EQ(workspace.Fetch("Y").shape(), Shape{run});
  }
}

void RegisterPositives(Registry& registry) {
  registry.Add(Schema("Positives").Doc("X where X > 0.").Input("X").Output("Y").Dynamic());
  registry.AddDynamicKernel("Positives", DeviceType::kCpu, [](DynamicCall& call) {
    Floats values = call.input_tensor(0).ToVector<float>();
    std::erase_if(values, [](float value) { return value <= 0; });
    call.SetOutput(0, Vector(values));
  });
}

TEST_P(Runs, GoOnAfterAnOperatorThatSizesItsOutput) {
  RegisterOperators(RegisterPositives);
  Runner runner = Load({{"Negative", {"X"}, {"T"}},
                        {"ReduceMin", {"T"}, {"M"}},
                        {"Positives", {"T"}, {"T"}},
                        {"Add", {"T", "M"}, {"Y"}}},
                       {"Y"});
  const std::vector<std::pair<Floats, Floats>> cases = {
      {{-1, 9, -3}, {-8, -6}}, {{-2, -4, 1}, {1, 3}}, {{1, 2, 3}, {}}, {{-5, 1, 1}, {4}}};
  for (const auto& [x, y] : cases) {
    workspace.Feed("X", Vector(x));
    runner.Run(workspace);
    EXPECT_EQ(Values("Y"), y);
  }
}

TEST_P(Runs, AddAnyNumberOfInputsFromFirstToLast) {
  Operator sum = {"Sum", {}, {"Y"}};
  float expected = 0;
  for (int i = 0; i < 1500; ++i) {
    const float value = 1 / static_cast<float>(i + 1);
    workspace.Feed(sum.inputs.emplace_back(StrCat('X', i)), Full({i % 2 == 0 ? 1 : 5}, value));
    expected += value;
  }
  Load({sum}).Run(workspace);
  EXPECT_EQ(Values("Y"), Floats(5, expected));
}

TEST_P(Runs, NeedNoOperators) {
  workspace.Feed("X", Vector({1}));
  Runner runner = Load({}, {"X"});
  EXPECT_THAT(runner.Explain(workspace), testing::HasSubstr("0 operators in 0 steps"));
  EXPECT_THAT(runner.Dot(workspace), testing::HasSubstr("digraph"));
  EXPECT_THAT(runner.Profile(workspace), testing::IsEmpty());
  EXPECT_THAT(Values("X"), ElementsAre(1));
}

DOPPIO_TEST_ON(Devices(), Runs);

class Failures : public NetTest {};

TEST_P(Failures, ListEveryUnknownOperatorAtOnce) {
  EXPECT_ERROR(Load({{"Reluu", {"X"}, {"A"}}, {"Foo", {"A"}, {"B"}}}), "\"Reluu\"", "\"Foo\"",
               "did you mean \"Relu\"");
}

TEST_P(Failures, StopANetBeforeAnyOfItRuns) {
  workspace.Feed({{"S", Vector({1, 2})}, {"B", Vector({1, 2, 3})}});
  Runner runner = Load({{"Negative", {"S"}, {"S"}}, {"Add", {"S", "B"}, {"Y"}}}, {"Y"});
  EXPECT_ERROR(runner.Run(workspace), "operator 1", "Add", "\"S\" float32[2]", "\"B\" float32[3]");
  EXPECT_THAT(Values("S"), ElementsAre(1, 2));
  EXPECT_FALSE(workspace.Has("Y"));

  workspace.Feed("B", Vector({5}));
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(4, 3));
}

TEST_P(Failures, NameAMissingBlobUntilItIsFed) {
  Runner runner = Load({{"Relu", {"input"}, {"Y"}}});
  workspace.Feed("inptu", Vector({1}));
  EXPECT_ERROR(runner.Run(workspace), "no blob \"input\"", "did you mean \"inptu\"");
  workspace.Feed("input", Vector({2}));
  runner.Run(workspace);
  EXPECT_THAT(Values("Y"), ElementsAre(2));
  workspace.Remove("input");
  EXPECT_ERROR(runner.Run(workspace), "no blob \"input\"");
  workspace.Feed("input", std::make_shared<int>());
  EXPECT_ERROR(runner.Run(workspace), "\"input\" does not hold a tensor");
}

TEST_P(Failures, NameAnOutputThatNothingWrites) {
  workspace.Feed("X", Vector({1}));
  EXPECT_ERROR(Load({{"Relu", {"X"}, {"result"}}}, {"reslut"}).Run(workspace), "\"reslut\"",
               "did you mean \"result\"");
}

TEST_P(Failures, NameTheDivisionInAFusedGroupAndPass) {
  workspace.Feed("A", Int32s({6, 8}));
  Runner runner = Load({{"Div", {"A", "A"}, {"U"}},
                        {"Div", {"A", "B"}, {"Q"}},
                        {"Add", {"Q", "U"}, {"Y"}},
                        {"Negative", {"A"}, {"Z"}}},
                       {"Y", "Z"});
  for (int round = 0; round < 3; ++round) {
    workspace.Feed("B", Int32s({2, 0}));
    EXPECT_ERROR(runner.Run(workspace), "operator 1", "Div", "\"B\" int32[2]", "zero");
    workspace.Feed("B", Int32s({2, 4}));
    runner.Run(workspace);
    EXPECT_THAT(workspace.Fetch("Y").ToVector<int32_t>(), ElementsAre(4, 3));
  }
}

TEST_P(Failures, ReportADivisionOfConstantsByZero) {
  Runner runner = Load({{"ConstantFill", {}, {"Z"}, {{"value", 0}}}, {"Div", {"Z", "Z"}, {"Y"}}});
  for (int run = 0; run < 2; ++run) EXPECT_ERROR(runner.Run(workspace), "operator 1", "zero");
}

TEST_P(Failures, NameTheOperatorThatRunsOutOfMemory) {
  const float one = 1;
  const Operator cut = {"Split", {"T"}, {"U", "V"}, {{"axis", 0}}};
  const std::vector<std::vector<Operator>> nets = {{{"Negative", {"X"}, {"Y"}}},
                                                   {{"Negative", {"X"}, {"T"}},
                                                    cut,
                                                    {"Remainder", {"U", "V"}, {"W"}},
                                                    {"ReduceSum", {"W"}, {"Y"}}}};
  for (const std::vector<Operator>& net : nets) {
    Runner runner = Load(net, {"Y"});
    const Tensor element = Tensor::Borrow(&one, {}).To(device());
    workspace.Feed("X", element.View({DType::kFloat32, {int64_t{1} << 50}}, {0}));
    EXPECT_ERROR(runner.Run(workspace), "operator 0", "Negative", "out of memory");
    workspace.Feed("X", Vector({1, 2}));
    runner.Run(workspace);
    EXPECT_EQ(Values("Y").back(), net.size() == 1 ? -2 : -1);
  }
}

TEST_P(Failures, NameTheFillThatIsTooLargeForAKernel) {
  const Operator fill = {"ConstantFill", {}, {"C"}, {{"shape", Ints{int64_t{1} << 50}}}};
  EXPECT_ERROR(Load({fill, {"Print", {"C"}}, {"SumElements", {"C"}, {"Y"}}}, {"Y"}).Run(workspace),
               "operator 0", "out of memory");
}

TEST_P(Failures, NameTheOperatorWhoseSizeOverflows) {
  constexpr int64_t kLarge = int64_t{1} << 40;
  const Operator column = {"ConstantFill", {}, {"C"}, {{"shape", Ints{kLarge, 1}}}};
  const Operator row = {"ConstantFill", {}, {"R"}, {{"shape", Ints{kLarge}}}};
  EXPECT_ERROR(Load({column, row, {"Add", {"C", "R"}, {"Y"}}}, {"Y"}).Run(workspace), "operator 2",
               "Add", "past the limit");
}

TEST_P(Failures, RefuseAnArenaWhoseSizeOverflows) {
  const Arguments largest = {{"shape", Ints{int64_t{1} << 56}}, {"dtype", "float64"}};
  const Arguments cut = {{"axis", 0}, {"split", Ints{1, (int64_t{1} << 56) - 1}}};
  Net net = MakeNet({}, {"S"});
  Strings terms;
  for (int i = 0; i < 32; ++i) {  // Together they have 2^64 bytes.
    const std::string name = terms.emplace_back(StrCat('R', i));
    net.Add("UniformFill", {}, {name}, largest);
    net.Add("Split", {name}, {name, "rest"}, cut);
  }
  net.Add("Sum", terms, {"S"});
  EXPECT_ERROR(Runner(net, options()).Run(workspace), "UniformFill", "out of memory");
}

DOPPIO_TEST_ON(Devices(), Failures);

TEST(MixedDevices, RunWithCopiesInsertedOrSayThatThereIsNoGpu) {
  const Net net =
      MakeNet({{.type = "Relu", .inputs = {"X"}, .outputs = {"R"}, .device = kCuda},
               {.type = "Negative", .inputs = {"R"}, .outputs = {"Y"}, .device = kCpu}});
  std::vector<Options> choices = {{.device = kCpu}, {.device = kCpu, .optimize = false}};
  if (WhyUnavailable(kCuda).empty()) {
    choices.insert(choices.end(), {Options{}, Options{.optimize = false}});
  } else {
    EXPECT_ERROR(Runner{net}, "operator 0", "GPU", WhyUnavailable(kCuda), "--device=cpu");
  }
  for (const Options& options : choices) {
    Workspace workspace;
    workspace.Feed("X", Vector({-1, 2}));
    Runner(net, options).Run(workspace);
    EXPECT_EQ(workspace.Get("R").tensor().device(), options.device.value_or(kCuda));
    EXPECT_EQ(workspace.Get("Y").tensor().device(), kCpu);
    EXPECT_THAT(workspace.Fetch("Y").ToVector<float>(), ElementsAre(0, -2));
  }
}

}  // namespace
}  // namespace doppio::test
