#include "doppio/runtime/gradients.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <memory>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

void RegisterCustomOperators(Registry& registry) {
  const auto unary = [](const char* type) { return Schema(type).Input("X").Output("Y"); };
  registry.Add(Schema("TestPolar")
                   .Input("R")
                   .Input("T")
                   .Output("X")
                   .Output("Y")
                   .Pointwise([](const OpContext&, const Exprs& in) {
                     return Exprs{in[0] * Cos(in[1]), in[0] * Sin(in[1])};
                   }));
  registry.Add(unary("TestView")
                   .RequiredArg("layout", {ArgumentKind::kInts}, "Offset, two sizes, two strides.")
                   .Views([](const OpContext& op, const Strides&) {
                     const Ints& at = op.arg<Ints>("layout");
                     return std::vector<TensorView>{
                         {{op.input(0).dtype, {at[1], at[2]}}, {at[3], at[4]}, at[0]}};
                   }));
  const auto noisy = [](Composer& op) { return Parts{op.Add("Dropout", {op.input_part(0)})}; };
  registry.Add(unary("TestOpaque").Composite(noisy));
  registry.Add(unary("TestNoisy").Composite(noisy).Gradient(Differentiate));
}

class AddGradientsTest : public NetTest {
 protected:
  static void SetUpTestSuite() { RegisterOperators(RegisterCustomOperators); }

  // The net passes through its text form.
  Gradients Run(std::vector<Operator> operators, const GradientOptions& wanted = {}) {
    Net net = MakeNet(std::move(operators), {"loss"});
    Gradients gradients = AddGradients(net, "loss", wanted);
    const auto file =
        std::filesystem::path(testing::TempDir()) / StrCat("train", getpid(), ".pbtxt");
    SaveNet(net, file);
    Runner(LoadNet(file), options()).Run(workspace);
    std::filesystem::remove(file);
    return gradients;
  }
};

TEST_P(AddGradientsTest, SumsWhatEachReaderGives) {
  workspace.Feed("x", Vector({1, 2}));
  const Gradients gradients = Run(
      {{"Mul", {"x", "x"}, {"a"}}, {"Add", {"a", "x"}, {"b"}}, {"Sum", {"a", "b", "b"}, {"loss"}}});
  EXPECT_EQ(gradients.at("x").values, "x_grad");
  EXPECT_THAT(Values("x_grad"), ElementsAre(8, 14));
}

TEST_P(AddGradientsTest, EqualMaximaShareTheGradient) {
  for (const Operator& op : {Operator{"ReduceMax", {"x"}, {"loss"}},
                             {"ReduceBackMax", {"x"}, {"loss"}, {{"num_reduce_dim", 2}}},
                             {"MaxPool", {"x"}, {"loss"}, {{"kernel", 2}}},
                             {"MaxPool", {"x"}, {"loss"}, {{"global_pooling", 1}}}}) {
    workspace.Feed("x", Full({1, 1, 2, 2}, 3));
    Run({op});
    EXPECT_THAT(Values("x_grad"), testing::Each(0.25)) << op.type;
  }
  Run({{"Max", {"x", "x"}, {"loss"}}});
  EXPECT_THAT(Values("x_grad"), testing::Each(1));
}

TEST_P(AddGradientsTest, ANamedParameterGetsItsTrueGradient) {
  workspace.Feed({{"x", Full({1, 1, 1, 3}, 2)}, {"scale", Vector({5})}, {"bias", Vector({0})}});
  Run({{"AffineChannel", {"x", "scale", "bias"}, {"loss"}}}, {.parameters = {"scale", "bias"}});
  EXPECT_THAT(Values("scale_grad"), ElementsAre(6));
  EXPECT_THAT(Values("bias_grad"), ElementsAre(3));
}

TEST_P(AddGradientsTest, AQueryThatSeesNoKeyAddsNothing) {
  workspace.Feed({{"q", Full({2, 1}, 1)}, {"k", Full({2, 1}, 1)}});
  workspace.Feed({{"v", Tensor::From<float>({2, 1}, {0, 4})},
                  {"mask", Tensor::From<float>({2, 2}, {0, 0, -INFINITY, -INFINITY})}});
  Run({{"Attention", {"q", "k", "v", "mask"}, {"loss"}, {{"nan_to_zero", 1}}}},
      {.parameters = {"k"}});
  EXPECT_THAT(Values("k_grad"), ElementsAre(-1, 1));
}

// Caffe2's front end may have had the forward operator write over A.
TEST_P(AddGradientsTest, DivGradientReadsTheQuotientInPlaceOfA) {
  workspace.Feed({{"a", Vector({6})}, {"b", Vector({2})}, {"g", Vector({1})}});
  Load({{"Div", {"a", "b"}, {"a"}}, {"DivGradient", {"g", "a", "b", "a"}, {"da", "db"}}})
      .Run(workspace);
  EXPECT_THAT(Values("db"), ElementsAre(-1.5));
}

TEST_P(AddGradientsTest, ReadsValuesThatAreOverwrittenLater) {
  workspace.Feed("x", Vector({2, -3}));
  Run({{"Sqr", {"x"}, {"x"}},
       {"Relu", {"x"}, {"x"}},
       {"Sqr", {"x"}, {"loss"}},
       {"Negative", {"x"}, {"x"}}});
  EXPECT_THAT(Values("x_grad"), ElementsAre(32, -108));
  EXPECT_THAT(Values("x"), ElementsAre(-4, -9));
}

TEST_P(AddGradientsTest, StopsAtStopGradientAndAtComparisons) {
  workspace.Feed({{"x", Vector({3, -1})}, {"frozen", Vector({1, 1})}});
  const Gradients gradients = Run({{"TestOpaque", {"frozen"}, {"unused"}},
                                   {"Mul", {"x", "frozen"}, {"a"}},
                                   {"StopGradient", {"a"}, {"a"}},
                                   {"GT", {"x", "frozen"}, {"mask"}},
                                   {"Cast", {"mask"}, {"mask"}, {{"to", "float32"}}},
                                   {"Add", {"a", "mask"}, {"a"}},
                                   {"Mul", {"a", "x"}, {"loss"}}});
  EXPECT_EQ(gradients.size(), 1);
  EXPECT_THAT(Values("x_grad"), ElementsAre(4, -1));
}

TEST_P(AddGradientsTest, CountsAMissingGradientAsZeros) {
  workspace.Feed({{"x", Vector({1, 2, 3, 4})}, {"idle", Vector({5})}, {"seed", Vector({7, 8})}});
  Run({{"Split", {"x"}, {"unused", "loss"}, {{"axis", 0}}}, {"Relu", {"idle"}, {"other"}}},
      {{"x", "idle"}, "seed"});
  EXPECT_THAT(Values("x_grad"), ElementsAre(0, 0, 7, 8));
  EXPECT_THAT(Values("idle_grad"), ElementsAre(0));
}

TEST_P(AddGradientsTest, DifferentiatesABlobThatTheNetComputes) {
  workspace.Feed("x", Vector({2}));
  Run({{"Sqr", {"x"}, {"h"}}, {"Sqr", {"h"}, {"loss"}}}, {{"h", "x"}});
  EXPECT_THAT(Values("h_grad"), ElementsAre(8));
  EXPECT_THAT(Values("x_grad"), ElementsAre(32));
}

TEST_P(AddGradientsTest, KeepsTheGradientOfATableSparse) {
  workspace.Feed({{"table", Full({1000, 1}, 1)},
                  {"a", Int32s({5, -1})},
                  {"b", Tensor::From<int64_t>({1}, {5})},
                  {"lengths", Int32s({1})}});
  const Gradients gradients = Run({{"Gather", {"table", "a"}, {"rows"}},
                                   {"SparseLengthsSum", {"table", "b", "lengths"}, {"bag"}},
                                   {"Add", {"rows", "bag"}, {"loss"}}});
  const auto& [values, indices] = gradients.at("table");
  EXPECT_THAT(workspace.Fetch(indices).ToVector<int64_t>(), ElementsAre(5, 5, 999));
  EXPECT_THAT(Values(values), ElementsAre(2, 1, 1));
}

TEST_P(AddGradientsTest, AddsASparseGradientToADenseOne) {
  workspace.Feed({{"table", Vector({1, 2, 3})}, {"at", Int32s({2, 2, 0})}});
  const Gradients gradients =
      Run({{"Gather", {"table", "at"}, {"rows"}}, {"Add", {"rows", "table"}, {"loss"}}});
  EXPECT_EQ(gradients.at("table").indices, "");
  EXPECT_THAT(Values("table_grad"), ElementsAre(2, 1, 3));
}

TEST_P(AddGradientsTest, DifferentiatesACustomExpression) {
  workspace.Feed({{"r", Vector({2})}, {"t", Vector({0, 1})}});
  Run({{"TestPolar", {"r", "t"}, {"unused", "loss"}}});
  EXPECT_THAT(Values("r_grad"), Pointwise(FloatNear(1e-6), {std::sin(1.0F)}));
  EXPECT_THAT(Values("t_grad"), Pointwise(FloatNear(1e-6), {2.0F, 2 * std::cos(1.0F)}));
}

TEST_P(AddGradientsTest, UndoesAnyStridedView) {
  for (const Ints& at : {Ints{1, 2, 2, 6, 2}, Ints{11, 2, 3, -1, -4}, Ints{0, 3, 3, 1, 1},
                         Ints{2, 2, 2, 0, 5}, Ints{1, 2, 3, 3, 1}}) {
    Floats seed(at[1] * at[2]);
    Floats expected(12);
    for (int64_t i = 0; i < std::ssize(seed); ++i) {
      expected[at[0] + i / at[2] * at[3] + i % at[2] * at[4]] += seed[i] =
          static_cast<float>(i + 1);
    }
    workspace.Feed({{"x", Full({12}, 0)}, {"seed", Tensor::From({at[1], at[2]}, seed)}});
    Run({{"TestView", {"x"}, {"loss"}, {{"layout", at}}}}, {.loss_gradient = "seed"});
    EXPECT_EQ(Values("x_grad"), expected) << StrCat(at);
  }
}

TEST_P(AddGradientsTest, UsesTheMaskThatDropoutDrew) {
  workspace.Feed("x", Full({200}, 1));
  Run({{"Dropout", {"x"}, {"loss"}}});
  EXPECT_EQ(Values("x_grad"), Values("loss"));
  EXPECT_THAT(Values("loss"), testing::IsSupersetOf({0, 2}));
  EXPECT_ERROR(Run({{"TestNoisy", {"x"}, {"loss"}}}), "TestNoisy", "other numbers");
}

TEST_P(AddGradientsTest, GivesHalvesTheirOwnDType) {
  workspace.Feed("x", Vector({3, -1}).Cast(DType::kFloat16));
  Run({{"Cube", {"x"}, {"y"}}, {"SumElements", {"y"}, {"loss"}}});
  EXPECT_EQ(workspace.Fetch("x_grad").dtype(), DType::kFloat16);
  EXPECT_THAT(workspace.Fetch("x_grad").Cast(DType::kFloat32).ToVector<float>(),
              ElementsAre(27, 3));
}

TEST_P(AddGradientsTest, NamesWhatIsWrongAndChangesNothing) {
  const auto branch = std::make_shared<const Net>(MakeNet({{"Relu", {"y"}, {"y"}}}));
  Net net = MakeNet({{"Sqr", {"x"}, {"y"}},
                     {"TestOpaque", {"y"}, {"opaque"}},
                     {"Quantize", {"y"}, {"q"}, {{"Y_scale", 1.0}, {"Y_zero_point", 0}}},
                     {"Dequantize", {"q"}, {"rounded"}},
                     {"Shape", {"y"}, {"shape"}},
                     {"If", {"flag"}, {}, {{"then_net", branch}}}});
  EXPECT_ERROR(AddGradients(net, "opaque"), "operator 1, TestOpaque", "no gradient");
  EXPECT_ERROR(AddGradients(net, "rounded"), "operator 3, Dequantize", "no gradient");
  EXPECT_ERROR(AddGradients(net, "y"), "operator 5, If", "no gradient");
  EXPECT_ERROR(AddGradients(net, "opaqe"), "opaqe", "opaque");
  EXPECT_ERROR(AddGradients(net, "shape", {{"w"}}), "parameter \"w\"");
  EXPECT_ERROR(AddGradients(net, "shape"), "depends on no blob");
  EXPECT_ERROR(AddGradients(net, "x"), "no operator writes");
  EXPECT_EQ(net.operators.size(), 6);
}

TEST_P(AddGradientsTest, EachOptimizerFindsTheMinimum) {
  const Floats target = {1, -2, 3};
  for (const Optimizer& optimizer :
       {Optimizer{"sgd", 0.2}, Optimizer{"sgd", 0.05, 0.8}, Optimizer{"adagrad", 1},
        Optimizer{"adam", 0.1}, Optimizer{.learning_rate = 0.2, .weight_decay = 2}}) {
    for (const bool is_sparse : {false, true}) {
      Net init = MakeNet({{"ConstantFill", {}, {"w"}, {{"shape", Ints{3}}}}});
      Net net = MakeNet({{"Gather", {"w", "at"}, {"rows"}, {{"dense_gradient", !is_sparse}}},
                         {"Sub", {"rows", "target"}, {"error"}},
                         {"SumSqrElements", {"error"}, {"loss"}}},
                        {"loss"});
      AddOptimizer(init, net, AddGradients(net, "loss", {{"w"}}), optimizer);
      EXPECT_THAT(net.external_outputs, ElementsAre("loss"));
      workspace = Workspace();
      workspace.Feed({{"at", Int32s({0, 1, 2})}, {"target", Vector(target)}});
      RunInitNet(init, workspace, options());
      Runner runner(net, options());
      for (int step = 0; step < 200; ++step) runner.Run(workspace);
      const Floats expected = optimizer.weight_decay > 0 ? Floats{0.5, -1, 1.5} : target;
      EXPECT_THAT(Values("w"), Pointwise(FloatNear(1e-3), expected)) << optimizer.method;
      EXPECT_THAT(workspace.Fetch(kOptimizerIteration).ToVector<int64_t>(), ElementsAre(200));
    }
  }
}

TEST_P(AddGradientsTest, ChoosesAmongTheCandidatesAndLeavesStatisticsAlone) {
  Net net =
      MakeNet({{"TestOpaque", {"data"}, {"x"}},
               {"SpatialBN", {"x", "scale", "bias", "mean", "var"}, {"loss"}, {{"is_test", 1}}}});
  const Gradients gradients =
      AddGradients(net, "loss", {.candidates = Strings{"scale", "mean", "idle"}});
  EXPECT_THAT(gradients, ElementsAre(testing::Key("scale")));
  Net init;
  EXPECT_ERROR(AddOptimizer(init, net, {{"x", {"x_grad"}}}), "\"x\"", "no update would last");
}

TEST_P(AddGradientsTest, KeepsTheStateOfHalvesInFloat32) {
  Net init;
  Net net = MakeNet({{"Scale", {"w"}, {"loss"}, {{"scale", 1e-3}}}}, {"loss"});
  AddOptimizer(init, net, AddGradients(net, "loss"), {"adam", 0.125});
  workspace.Feed("w", Vector({1}).Cast(DType::kFloat16));
  RunInitNet(init, workspace, options());
  Runner(net, options()).Run(workspace);
  // Epsilon takes a quarter off the first step.
  EXPECT_NEAR(workspace.Fetch("w").Cast(DType::kFloat32).ToVector<float>()[0], 0.905, 1e-3);
}

DOPPIO_TEST_ON(Devices(), AddGradientsTest);

}  // namespace
}  // namespace doppio::test
