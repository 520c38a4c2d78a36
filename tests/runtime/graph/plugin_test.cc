#include <gmock/gmock.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/testing.h"
#include "doppio/tests/support/devices.h"

// Of examples/custom_operator, which is linked into this test.
void RegisterMyOperators(doppio::Registry& registry);

namespace doppio {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor Floats1D(const std::vector<float>& values) {
  return Tensor::From({std::ssize(values)}, values);
}

float AbsOfMinusThree(const std::string& engine) {
  return RunOperator({.type = "Abs", .engine = engine}, {Floats1D({-3})}, 1)[0].data<float>()[0];
}

void ExpectRefused(const std::string& library, const std::string& cause) {
  const std::vector<std::string> types = OperatorTypes();
  EXPECT_THAT([&] { LoadPlugin(library); },
              ThrowsMessage<Error>(AllOf(HasSubstr(library), HasSubstr(cause))));
  EXPECT_EQ(OperatorTypes(), types) << cause;
}

void RegisterCarelessOperators(Registry& registry) {
  const auto unary = [](const char* type) { return Schema(type).Input("X").Output("Y"); };
  registry.Add(
      unary("TakesFloats").Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("TakesFloats", DeviceType::kCpu, [](KernelSetup&) -> Kernel {
    return [](const KernelCall& call) { *call.output<float>(0) = *call.input<float>(0); };
  });
  registry.Add(unary("TakesTwo").Pointwise([](const OpContext&, const Exprs& in) {
    return Exprs{in[0] + in[1]};
  }));
}

TEST(Plugin, AReadOfWhatIsNotThereIsAnError) {
  RegisterOperators(RegisterCarelessOperators);
  const Tensor x = Floats1D({1});
  EXPECT_THAT([&] { RunOperator({"TakesFloats"}, {x.Cast(DType::kFloat16)}, 1); },
              ThrowsMessage<Error>(HasSubstr("but it holds float16")));
  EXPECT_THROW(RunOperator({"TakesTwo"}, {x}, 1), Error);
}

TEST(Plugin, RefusesWhatIsNoPlugin) {
  ExpectRefused("no/such/plugin.so", "no such file");
  ExpectRefused(TEXT_FILE, "not a library");
  ExpectRefused(".", "not a library");
  ExpectRefused(DOPPIO_LIBRARY, "DOPPIO_PLUGIN");
  ExpectRefused(UNRESOLVED_PLUGIN, "FunctionOfAnotherVersion");
}

TEST(Plugin, IsTakenWholeOrNotAtAll) {
  const std::vector<std::pair<const char*, const char*>> faults = {
      {"version", "interface version 999"},
      {"built-in name", "Add is already registered"},
      {"name twice", "Twice is already registered"},
      {"bad name", "letters, digits"},
      {"no definition", "Hollow needs exactly one of"},
      {"no schema", "a kernel for Reluu but no schema (did you mean"},
      {"default kernel", "Relu already has a CPU kernel"},
      {"engine twice", "Abs already has a CPU kernel"},
      {"empty kernel", "is empty"},
      {"exception", "no licence file"},
      {"odd exception", "not a std::exception"}};
  for (const auto& [fault, cause] : faults) {
    setenv("PLUGIN_FAULT", fault, 1);
    ExpectRefused(FAULTY_PLUGIN, cause);
    EXPECT_EQ(AbsOfMinusThree("MARK"), 3) << fault;
  }

  unsetenv("PLUGIN_FAULT");
  LoadPlugin(FAULTY_PLUGIN);
  LoadPlugin(FAULTY_PLUGIN);
  CheckOperator("Twice", {RandomTensor({67})}, Elementwise([](float x) { return 2 * x; }));
  EXPECT_EQ(AbsOfMinusThree("MARK"), 42);
  EXPECT_EQ(AbsOfMinusThree("UNKNOWN, MARK"), 42);
  EXPECT_EQ(AbsOfMinusThree("UNKNOWN"), 3);
  EXPECT_EQ(AbsOfMinusThree(""), 3);
}

TEST(Plugin, CheckOperatorNamesTheWrongElement) {
  const Reference wrong = Elementwise([](float x) { return x; });
  EXPECT_THAT([&] { CheckOperator("Relu", {Floats1D({1, -2})}, wrong); },
              ThrowsMessage<Error>(HasSubstr("element [1] is 0, and should be -2")));
}

// Copies one element. Others make it fail: two in the shape rule, three while it is prepared, and
// the values -1, -2 and -3 while it runs.
void RegisterFragile(Registry& registry) {
  registry.Add(Schema("Fragile").Input("X").Output("Y").Shapes([](const OpContext& op) {
    if (op.input(0).size() == 2) throw std::logic_error("from the shape rule");
    return std::vector{op.input(0)};
  }));
  registry.AddKernel("Fragile", DeviceType::kCpu, [](KernelSetup& setup) -> Kernel {
    if (setup.input(0).size() == 3) throw std::length_error("from preparing");
    return [fault = setup.DeclareFault("from the status")](const KernelCall& call) {
      const float x = *call.input<float>(0);
      if (x == -1) throw std::domain_error("from running");
      if (x == -2) throw 7;
      if (x == -3) *call.status = fault;
      *call.output<float>(0) = x;
    };
  });
}

class LinkedInTest : public test::TargetTest {
 protected:
  static void SetUpTestSuite() {
    RegisterOperators(RegisterMyOperators);
    RegisterOperators(RegisterFragile);
  }

  static Runner Load(Net net) {
    net.external_outputs = {"y"};
    return Runner(std::move(net), options());
  }

  Tensor Run(Runner& runner, const std::vector<float>& x) {
    workspace_.Feed("x", Floats1D(x));
    runner.Run(workspace_);
    return workspace_.Fetch("y");
  }

  Workspace workspace_;
};

TEST_P(LinkedInTest, IsInTheCatalogue) {
  EXPECT_THAT(OperatorTypes(), Contains("Huber"));
  EXPECT_THAT(OperatorDevices("Huber"), ElementsAre(DeviceType::kCpu, DeviceType::kCuda));
  EXPECT_THAT(OperatorDevices("Positives"), ElementsAre(DeviceType::kCpu));
  EXPECT_THAT(DescribeOperator("Huber"), AllOf(HasSubstr("delta"), HasSubstr("slope")));
}

TEST_P(LinkedInTest, PointwiseOperatorFuses) {
  Net net;
  net.Add("Sqr", {"x"}, {"square"});
  net.Add("Huber", {"square", "x"}, {"loss", "slope"});
  net.Add("Add", {"loss", "slope"}, {"y"});
  Runner runner = Load(net);
  EXPECT_THAT(Run(runner, {0.5, 3}).ToVector<float>(), ElementsAre(-0.21875, 6.5));
  EXPECT_EQ(runner.Explain(workspace_).find("fused operators 0-2") != std::string::npos,
            options().optimize);
}

TEST_P(LinkedInTest, StateOutlivesShapesAndBelongsToOneOperator) {
  Net net;
  net.Add("CountElements", {"x"}, {"first"});
  net.Add("CountElements", {"x"}, {"second"});
  net.Add("Add", {"first", "second"}, {"y"});
  Runner runner = Load(net);
  for (const int total : {4, 8, 12}) EXPECT_EQ(Run(runner, {1, 2}).data<int64_t>()[0], total);
  EXPECT_EQ(Run(runner, {1, 2, 3}).data<int64_t>()[0], 18);
  Runner other = Load(net);
  EXPECT_EQ(Run(other, {1}).data<int64_t>()[0], 2);
}

TEST_P(LinkedInTest, LaterOperatorsFollowSizesThatDependOnData) {
  Net net;
  net.Add("Positives", {"x"}, {"y"});
  net.Add("Center", {"y"}, {"y"});
  net.Add("Negative", {"y"}, {"y"});
  Runner runner = Load(net);
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(Run(runner, {1, -2, 3}).ToVector<float>(), ElementsAre(1, -1));
    EXPECT_THAT(Run(runner, {1, 2, 6}).ToVector<float>(), ElementsAre(2, 1, -3));
    EXPECT_EQ(Run(runner, {-1, -2, -3}).shape(), Shape{0});
  }
}

TEST_P(LinkedInTest, ObjectPassesBetweenNets) {
  Net make;
  make.Add("MakeSample", {"numbers"}, {"sample"});
  workspace_.Feed("numbers", Floats1D({9, 1, 4}));
  RunInitNet(make, workspace_, options());
  const auto use = [&](const std::string& type, const std::string& input) {
    Net net;
    net.Add(type, {input}, {"y"});
    Runner runner = Load(net);
    return Run(runner, {0}).ToVector<float>();
  };
  EXPECT_THAT([&] { use("Relu", "sample"); }, ThrowsMessage<Error>(HasSubstr("tensor")));
  EXPECT_THAT([&] { use("SampleMedian", "x"); }, ThrowsMessage<Error>(HasSubstr("object")));
  EXPECT_THAT(use("SampleMedian", "sample"), ElementsAre(4));
}

TEST_P(LinkedInTest, ExceptionNamesTheOperatorAndTheRunnerGoesOn) {
  Net net;
  net.Add("Negative", {"x"}, {"negated"});
  net.Add("Fragile", {"negated"}, {"y"});
  Runner runner = Load(net);
  const std::vector<std::pair<std::vector<float>, const char*>> failures = {
      {{0, 0}, "from the shape rule"},
      {{0, 0, 0}, "from preparing"},
      {{1}, "from running"},
      {{2}, "not a std::exception"},
      {{3}, "from the status"}};
  for (const auto& failure : failures) {
    EXPECT_THAT([&] { Run(runner, failure.first); },
                ThrowsMessage<Error>(AllOf(HasSubstr("operator 1"), HasSubstr("Fragile"),
                                           HasSubstr("negated"), HasSubstr(failure.second))));
    EXPECT_THAT(Run(runner, {5}).ToVector<float>(), ElementsAre(-5));
  }
}

DOPPIO_TEST_ON(test::Devices(), LinkedInTest);

}  // namespace
}  // namespace doppio
