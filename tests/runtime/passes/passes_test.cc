// What the compiler makes of a net, as Profile, Explain and Dot show it.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <span>
#include <sstream>
#include <utility>

#include "doppio/runtime/testing.h"
#include "doppio/tests/support/net_test.h"
#include "doppio/tests/support/test_operators.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

std::vector<Target> OptimizedDevices() { return {{kCpu}, {kCuda}}; }

class Passes : public NetTest {
 protected:
  // Runs the net, and returns the names of its steps.
  Strings Steps(const std::vector<Operator>& operators, const Strings& outputs = {"Y"}) {
    workspace = Workspace();
    workspace.Feed({{"A", RandomTensor({64, 64})},
                    {"B", RandomTensor({64, 64})},
                    {"row", RandomTensor({64})}});
    Runner runner = Load(operators, outputs);
    explanation = runner.Explain(workspace);
    Strings names;
    for (const StepTime& step : runner.Profile(workspace)) names.push_back(step.name);
    return names;
  }

  // Whether or not they share their launches.
  static std::string Operators(const Strings& steps) {
    std::string all;
    for (const std::string& step : steps) all += step + '+';
    return all;
  }

  // The arena's bytes, and the most that are alive at one step.
  std::pair<double, double> Arena() const {
    const std::string label = StrCat("arena on ", device(), ": ");
    std::istringstream line(explanation.substr(explanation.find(label) + label.size()));
    std::pair<double, double> sizes;
    std::string word;
    line >> sizes.first >> word >> word >> word >> word >> sizes.second;
    return sizes;
  }

  std::string explanation;
};

TEST_P(Passes, FuseAMaskedSumIntoOneStep) {
  EXPECT_THAT(Steps({{"Add", {"A", "B"}, {"s"}},
                     {"LT", {"s", "row"}, {"l"}},
                     {"GT", {"A", "B"}, {"g"}},
                     {"And", {"l", "g"}, {"m"}},
                     {"Mul", {"s", "A"}, {"p"}},
                     {"Where", {"m", "p", "s"}, {"w"}},
                     {"Triu", {"w"}, {"t"}},
                     {"SumReduceLike", {"t", "row"}, {"Y"}}}),
              ElementsAre("Add+LT+GT+And+Mul+Where+Triu+SumReduceLike"));
  EXPECT_THAT(explanation, HasSubstr("8 operators in 1 step"));
  EXPECT_THAT(explanation, HasSubstr("fused operators 0-7"));
}

TEST_P(Passes, FuseAcrossDTypesTransposesAndSeveralOutputs) {
  EXPECT_THAT(Steps({{"Quantize", {"A"}, {"q"}},
                     {"QuantizedRelu", {"q"}, {"q"}},
                     {"Dequantize", {"q"}, {"d"}},
                     {"Transpose", {"d"}, {"t"}},
                     {"Cast", {"t"}, {"Y"}, {{"to", "int8"}}},
                     {"Add", {"t", "B"}, {"Z"}}},
                    {"Y", "Z"}),
              ElementsAre("Quantize+QuantizedRelu+Dequantize+Cast+Add"));
}

TEST_P(Passes, SayWhyNeighboursDidNotFuse) {
  const Operator exp = {"Exp", {"A"}, {"e"}};
  const std::vector<std::pair<std::vector<Operator>, std::string>> cases = {
      {{{"ReduceSum", {"A"}, {"s"}, {{"axes", Ints{0}}}}, {"ReduceSum", {"s"}, {"Y"}}},
       "other rows"},
      {{{"Exp", {"row"}, {"e"}}, {"Add", {"A", "e"}, {"Y"}}}, "costs more than storing it"},
      {{exp, {"Transpose", {"e"}, {"t"}}, {"Add", {"e", "t"}, {"Y"}}}, "two different orders"},
      {{{"Triu", {"A"}, {"e"}}, {"Split", {"e"}, {"l", "r"}}, {"Add", {"l", "r"}, {"Y"}}},
       "through a slice"}};
  for (const auto& [operators, reason] : cases) {
    EXPECT_THAT(Steps(operators), SizeIs(2)) << explanation;
    EXPECT_THAT(explanation, HasSubstr("not fused: operator 0"));
    EXPECT_THAT(explanation, HasSubstr(reason));
  }
}

TEST_P(Passes, JoinReductionsAlongTheSameAxesWithAllAroundThem) {
  for (const int64_t axis : {0, 1}) {
    const Arguments along = {{"axes", Ints{axis}}};
    EXPECT_THAT(Steps({{"Add", {"A", "B"}, {"x"}},
                       {"ReduceMean", {"x"}, {"mean"}, along},
                       {"ReduceMax", {"x"}, {"highest"}, along},
                       {"Sub", {"x", "mean"}, {"c"}},
                       {"ReduceL2", {"c"}, {"norm"}, along},
                       {"Mul", {"norm", "highest"}, {"scale"}},
                       {"Div", {"c", "scale"}, {"Y"}}},
                      {"x", "Y", "mean"}),
                SizeIs(1))
        << explanation;
  }
}

TEST_P(Passes, FuseThroughAReshape) {
  EXPECT_THAT(Steps({{"Add", {"A", "row"}, {"x"}},
                     {"GroupNorm", {"x", "row", "row"}, {"n"}, {{"group", 4}}},
                     {"Swish", {"n"}, {"Y"}}}),
              ElementsAre("Add+GroupNorm+Swish"));
  EXPECT_THAT(Steps({{"Tile", {"A"}, {"t"}, {{"tiles", 3}}}, {"Mul", {"t", "row"}, {"Y"}}}),
              SizeIs(1));
}

TEST_P(Passes, FuseGathersSlicesAndConcatenations) {
  const Operator ids = {
      "GivenTensorIntFill", {}, {"ids"}, {{"shape", Ints{3}}, {"values", Ints{5, 63, 0}}}};
  EXPECT_THAT(Steps({ids,
                     {"Exp", {"A"}, {"e"}},
                     {"Gather", {"e", "ids"}, {"g"}},
                     {"LayerNorm", {"g"}, {"Y"}}}),
              ElementsAre("Exp+Gather+LayerNorm"));
  EXPECT_THAT(Steps({{"Split", {"A"}, {"l", "r"}},
                     {"Negative", {"r"}, {"r"}},
                     {"Concat", {"r", "l"}, {"turned"}},
                     {"Mul", {"turned", "row"}, {"turned"}},
                     {"Add", {"turned", "A"}, {"Y"}}}),
              SizeIs(1));
  const Operator pads = {
      "GivenTensorInt64Fill", {}, {"pads"}, {{"shape", Ints{4}}, {"values", Ints{1, 2, 0, 3}}}};
  EXPECT_THAT(Steps({pads, {"Pad", {"A", "pads"}, {"p"}}, {"Exp", {"p"}, {"Y"}}}),
              ElementsAre("Pad+Exp"));
  EXPECT_THAT(
      Steps({{"Exp", {"A"}, {"e"}}, {"Split", {"e"}, {"l", "r"}}, {"Add", {"l", "r"}, {"Y"}}}),
      ElementsAre("Exp+Add"));
}

TEST_P(Passes, JoinProductsOfOneInput) {
  EXPECT_THAT(Steps({{"FC", {"A", "B"}, {"gate"}},
                     {"FC", {"A", "A"}, {"up"}},
                     {"Swish", {"gate"}, {"gate"}},
                     {"Mul", {"gate", "up"}, {"Y"}}}),
              ElementsAre("FC+FC", "Swish+Mul"));
}

TEST_P(Passes, BoundAGroup) {
  std::vector<Operator> chain(1000, {"Add", {"Y", "B"}, {"Y"}});
  chain[0].inputs[0] = "A";
  EXPECT_THAT(Steps(chain), SizeIs(testing::AllOf(testing::Gt(1), testing::Lt(20))));
  EXPECT_THAT(explanation, HasSubstr("the group is full"));
}

TEST_P(Passes, RunAChainInTheMemoryOfItsOutput) {
  workspace.Feed("X", Full({1 << 20}, 1));
  const Net net =
      MakeNet({{"Exp", {"X"}, {"A"}}, {"Add", {"A", "X"}, {"B"}}, {"Relu", {"B"}, {"Y"}}}, {"Y"});
  explanation =
      Runner(net, {.device = device(), .threads = 1, .optimize = false}).Explain(workspace);
  EXPECT_LT(Arena().first, 1 << 20) << "only scratch memory, and no tensor of 4 MiB";
}

TEST_P(Passes, RemoveDeadOperatorsAndCopies) {
  EXPECT_THAT(Steps({{"Exp", {"A"}, {"Y"}}, {"Copy", {"A"}, {"c"}}, {"Relu", {"c"}, {"Y"}}}),
              ElementsAre("Relu"));
  EXPECT_THAT(explanation, HasSubstr("removed: operator 0 (Exp): no output depends on it"));
  EXPECT_THAT(explanation, HasSubstr("removed: operator 1 (Copy)"));
}

TEST_P(Passes, MergeEqualWorkOnEqualValuesOnly) {
  const Operator first = {"Scale", {"A"}, {"p"}, {{"scale", 2.0F}}};
  const Operator again = {"Scale", {"A"}, {"q"}, {{"scale", 2.0F}}};
  const Operator other = {"Scale", {"A"}, {"q"}, {{"scale", 3.0F}}};
  const Operator join = {"Mul", {"p", "q"}, {"Y"}};
  EXPECT_THAT(Steps({first, again, join}), ElementsAre("Scale+Mul"));
  EXPECT_THAT(explanation, HasSubstr("operator 1 (Scale): it repeats operator 0"));
  EXPECT_THAT(Steps({first, other, join}), ElementsAre("Scale+Scale+Mul"));
  EXPECT_THAT(Steps({first, {"Relu", {"A"}, {"A"}}, again, join}),
              ElementsAre("Scale+Relu+Scale+Mul"));
}

TEST_P(Passes, FoldFillsAndShapeArithmeticButNothingElse) {
  const Arguments half = {{"shape", Ints{1}}, {"values", Ints{32}}};
  EXPECT_THAT(Steps({{"GivenTensorInt64Fill", {}, {"n"}, half},
                     {"Add", {"n", "n"}, {"n"}},
                     {"ConstantFill", {"n"}, {"c"}, {{"input_as_shape", 1}, {"value", 2.0F}}},
                     {"Mul", {"A", "c"}, {"Y"}}}),
              ElementsAre("Mul"));
  EXPECT_THAT(explanation, HasSubstr("operator 2 (ConstantFill): it is a constant"));

  const Arguments pair = {{"shape", Ints{2}}, {"values", Floats{1, 2}}};
  EXPECT_THAT(Steps({{"GivenTensorFill", {}, {"c"}, pair}, {"Exp", {"c"}, {"Y"}}}),
              ElementsAre("Exp"));
}

TEST_P(Passes, LeaveRandomAndStatefulOperatorsAlone) {
  const Operator draw = {"UniformFill", {"row"}, {"r"}};
  const Operator print = {"Print", {"row"}, {}, {{"limit", 1}}};
  EXPECT_EQ(Operators(Steps({draw, draw, print, print, {"Relu", {"A"}, {"Y"}}})),
            "UniformFill+UniformFill+Print+Print+Relu+");
}

TEST_P(Passes, HaveProducersWriteIntoAConcatenation) {
  RegisterTestOperators();
  EXPECT_THAT(Steps({{"Exp", {"A"}, {"e"}},
                     {"Relu", {"B"}, {"r"}},
                     {"TestConcat", {"e", "r", "A"}, {"Y"}, {{"axis", 1}}}}),
              testing::ElementsAreArray(device() == kCpu ? Strings{"Exp", "Relu", "TestConcat"}
                                                         : Strings{"Exp+Relu+TestConcat"}));
  EXPECT_THAT(explanation, HasSubstr("write straight into its result"));
}

TEST_P(Passes, SayWhereShapesBeginToDependOnData) {
  Steps({{"Clip", {"row"}, {"c"}, {{"min", 1}, {"max", 1}}},
         {"Cast", {"c"}, {"c"}, {{"to", "int32"}}},
         {"ReduceSum", {"c"}, {"n"}},
         {"ConstantFill", {"n"}, {"Y"}, {{"input_as_shape", 1}}}});
  EXPECT_THAT(explanation, HasSubstr("from operator 3 (ConstantFill) on, shapes depend on data"));
  EXPECT_EQ(workspace.Fetch("Y").shape(), Shape{64});
}

TEST_P(Passes, AreOffWhenNotOptimizing) {
  workspace.Feed("X", Full({100}, 1));
  const Net net =
      MakeNet({{"Exp", {"X"}, {"dead"}}, {"Exp", {"X"}, {"e"}}, {"Add", {"e", "X"}, {"Y"}}}, {"Y"});
  const std::vector<StepTime> steps =
      Runner(net, {.device = device(), .optimize = false}).Profile(workspace);
  ASSERT_THAT(steps, SizeIs(3));
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(steps[i].name, net.operators[i].type);
    EXPECT_THAT(steps[i].operators, ElementsAre(i));
    EXPECT_EQ(steps[i].device, device());
    EXPECT_EQ(steps[i].bytes, i < 2 ? 800 : 1200);
    EXPECT_GT(steps[i].duration_us, 0);
    EXPECT_GE(steps[i].start_us, i > 0 ? steps[i - 1].start_us : 0);
  }
}

// Tensors of many sizes, each of which is read again at a random later step.
// The CPU runs each of these sequences in one pass.
TEST_P(Passes, LeaveTheBitsOfAnOptimizersStepAndOfGelu) {
  const std::vector<Operator> operators = {{"Mul", {"A", "B"}, {"P"}}, {"Mul", {"C", "C"}, {"Q"}},
                                           {"Add", {"P", "Q"}, {"M"}}, {"Sqrt", {"B"}, {"R"}},
                                           {"Add", {"R", "C"}, {"R"}}, {"Div", {"M", "R"}, {"S"}},
                                           {"Gelu", {"S"}, {"G"}},     {"Add", {"G", "A"}, {"Y"}}};
  Floats a, b, c;
  for (int i = 0; i < 1001; ++i) {
    a.push_back(static_cast<float>(i - 500) / 37);
    b.push_back(static_cast<float>(i % 97) / 13);
    c.push_back(static_cast<float>(i % 11 + 1) / 7);
  }
  workspace.Feed({{"A", Tensor::From({1001}, a)},
                  {"B", Tensor::From({1001}, b)},
                  {"C", Tensor::From({1001}, c)}});
  Load(operators, {"Y"}).Run(workspace);
  const Floats fused = workspace.Fetch("Y").ToVector<float>();
  for (const Operator& op : operators) Load({op}, op.outputs).Run(workspace);
  EXPECT_EQ(fused, workspace.Fetch("Y").ToVector<float>());
}

// Large enough for the CPU to take it in chunks, and to store past the cache.
TEST_P(Passes, LeaveTheBitsOfAQuotientByARowsMaximum) {
  constexpr int64_t kRows = 2048;
  constexpr int64_t kColumns = 512;
  std::mt19937 random(5);
  Floats x;
  Floats expected;
  for (int64_t row = 0; row < kRows; ++row) {
    const int top = static_cast<int>(row % 2 == 0 ? random() % 270 : 110 + random() % 70) - 167;
    for (int64_t column = 0; column < kColumns; ++column) {
      const int below = static_cast<int>(random() % (column % 2 == 0 ? 4 : 160));
      x.push_back(std::ldexp(static_cast<float>(random() % (1 << 24)), top - below));
    }
    const std::span last = std::span(x).last(kColumns);
    const float highest = std::ranges::max(last);
    for (const float element : last) expected.push_back(element / highest);
  }
  workspace.Feed("x", Tensor::From({kRows, kColumns}, x));
  Load({{"ReduceMax", {"x"}, {"highest"}, {{"axes", Ints{1}}}}, {"Div", {"x", "highest"}, {"y"}}},
       {"y"})
      .Run(workspace);
  EXPECT_TRUE(Values("y") == expected);
}

TEST_P(Passes, LeaveTheBitsOfALargeUpdate) {
  if (!GetParam().optimize) GTEST_SKIP() << "it would be compared with itself";
  const std::vector<Operator> operators = {{"Scale", {"M"}, {"P"}, {{"scale", 0.9}}},
                                           {"Scale", {"W"}, {"Q"}, {{"scale", 0.1}}},
                                           {"Add", {"P", "Q"}, {"N"}},
                                           {"Add", {"M", "row"}, {"P"}},
                                           {"Mul", {"N", "P"}, {"Y"}},
                                           {"Sub", {"W", "Y"}, {"V"}},
                                           {"LT", {"Y", "W"}, {"B"}}};
  const Tensor m = RandomTensor({521, 4099});
  const NamedTensors feeds = {
      {"M", m}, {"W", RandomTensor(m.shape())}, {"row", RandomTensor({4099})}};
  Workspace plain;
  plain.Feed(feeds);
  for (const Operator& op : operators) Load({op}, op.outputs).Run(plain);
  for (const bool in_place : {false, true}) {
    std::vector<Operator> net = operators;
    const Strings outputs = {in_place ? "M" : "N", in_place ? "W" : "V", "B"};
    if (in_place) net.insert(net.end(), {{"Alias", {"N"}, {"M"}}, {"Alias", {"V"}, {"W"}}});
    for (const auto& [name, tensor] : feeds) workspace.Feed(name, tensor.To(device()).Clone());
    Load(net, outputs).Run(workspace);
    EXPECT_EQ(Difference(workspace.Fetch(outputs[0]), plain.Fetch("N")), "");
    EXPECT_EQ(Difference(workspace.Fetch(outputs[1]), plain.Fetch("V")), "");
    EXPECT_EQ(Difference(workspace.Fetch("B"), plain.Fetch("B")), "");
  }
}

TEST_P(Passes, PackTheArenaNearWhatIsAlive) {
  std::mt19937 random(1);
  for (int i = 0; i < 4; ++i) workspace.Feed(StrCat('X', i), Full({65536 << i}, 1));
  for (int trial = 0; trial < 40; ++trial) {
    std::vector<Operator> net = {{"ConstantFill", {}, {"Y"}}};
    Strings alive;
    for (int step = 0; step < 60; ++step) {
      if (alive.size() < 2 || random() % 2 == 0) {
        net.push_back({"Add", {StrCat('X', random() % 4), "Y"}, {StrCat('T', step)}});
        alive.push_back(net.back().outputs[0]);
      } else {
        std::swap(alive[random() % alive.size()], alive.back());
        net.push_back({"SumElements", {alive.back()}, {"Y"}});
        alive.pop_back();
      }
    }
    explanation =
        Runner(MakeNet(net, {"Y"}), {.device = device(), .optimize = false}).Explain(workspace);
    const auto [bytes, most_alive] = Arena();
    EXPECT_GE(most_alive, 2 * 65536 * sizeof(float));
    EXPECT_GE(bytes, most_alive);
    EXPECT_LE(bytes, 1.15 * most_alive) << "trial " << trial;
  }
}

TEST_P(Passes, UpdateABlobWhereItLiesRatherThanOverItsGradient) {
  workspace.Feed({{"A", RandomTensor({64, 64})}, {"B", RandomTensor({64, 64})}});
  Runner runner = Load({{"MatMul", {"A", "B"}, {"step"}}, {"Sub", {"B", "step"}, {"B"}}}, {"B"});
  const auto address_after_a_run = [&] {
    runner.Run(workspace);
    return workspace.Get("B").tensor().raw_data();
  };
  const void* first = address_after_a_run();
  for (int run = 0; run < 3; ++run) EXPECT_EQ(address_after_a_run(), first);
}

TEST_P(Passes, UpdateABlobOnceItsOldValueHasBeenRead) {
  const Strings steps = Steps({{"MatMul", {"A", "A"}, {"gradient"}},
                               {"MatMul", {"gradient", "B"}, {"read"}},
                               {"MatMul", {"read", "read"}, {"Y"}},
                               {"SumElements", {"row"}, {"rate"}},
                               {"Mul", {"gradient", "rate"}, {"step"}},
                               {"Sub", {"B", "step"}, {"B"}}});
  const auto update = std::ranges::find(steps, "Mul+Sub");
  ASSERT_NE(update, steps.end()) << explanation;
  EXPECT_THAT(Strings(update, steps.end()), ElementsAre("Mul+Sub", "MatMul")) << explanation;
}

DOPPIO_TEST_ON(OptimizedDevices(), Passes);

TEST(Dot, KeepsOddNamesAsText) {
  const Strings names = {"q\"]; x [label=\"",
                         "back\\",
                         "\\N",
                         "&lt;b&gt;",
                         "two\nlines",
                         "caf\xe9 \xff\xc3",
                         "größe",
                         "",
                         std::string(20'000, 'x')};
  Workspace workspace;
  workspace.Feed(names[0], Vector({1}));
  Net net;
  for (size_t i = 1; i < names.size(); ++i) net.Add("Relu", {names[i - 1]}, {names[i]});
  const std::string dot = Runner(net).Dot(workspace);
  EXPECT_THAT(dot, HasSubstr(R"(q\"]; x [label=\")"));
  EXPECT_THAT(dot, HasSubstr("&amp;lt;b&amp;gt;"));
  EXPECT_THAT(dot, HasSubstr("größe float32[1]"));

  if (std::system("command -v dot >/dev/null") != 0) GTEST_SKIP() << "Graphviz is not installed";
  // Graphviz must draw it, and warn of nothing.
  FILE* graphviz =
      popen("said=$(dot -Tsvg 2>&1 >/dev/null) && echo $said && test -z \"$said\"", "w");
  std::fputs(dot.c_str(), graphviz);
  EXPECT_EQ(pclose(graphviz), 0);
}

}  // namespace
}  // namespace doppio::test
