#include <atomic>
#include <chrono>
#include <set>
#include <thread>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/training_files.h"
#include "doppio/tests/runtime/training/plan_fixture.h"

namespace doppio::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class PlanTest : public PlanFixture {};
DOPPIO_TEST_ON(Devices(), PlanTest);

TEST_P(PlanTest, StepsRunAsInCaffe2) {
  struct Case {
    const char* step;
    int64_t a;
    int64_t b;
  };
  for (
      const auto& [step, a, b] : std::vector<Case>{
          {R"(network: ["a", "a", "b"])", 2, 1},
          {R"(network: "a" num_iter: 0)", 0, 0},
          {R"(num_iter: 9000000000000)", 0, 0},
          {R"(num_iter: 3 substep { network: "a" num_iter: 4 } substep { network: "b" })", 12, 3},
          {R"(iterations: 2 substeps { networks: "a" iterations: 2 })", 4, 0},
          {R"(network: ["a", "enough", "b"] should_stop_blob: "stop")", 3, 2},
          {R"(should_stop_blob: "stop" substep { network: "a" num_iter: 2 }
               substep { network: "enough" } substep { network: "b" })",
           4, 1},
          {R"(num_iter: 5 substep { network: "a" }
               substep { network: ["enough", "b"] should_stop_blob: "stop" only_once: true })",
           5, 2},
          {R"(criteria_network: "below" network: ["a", "b"])", 3, 3},
          {R"(network: "a" num_iter: 7 report_net: "b" report_interval: 3600)", 7, 1},
          {R"(num_iter: 7 substep { network: "a" } substep { network: "b" run_every_ms: 3600000 })",
           7, 1},
          {R"(num_iter: 3 substep { network: "a" num_iter: 2 create_workspace: true })", 6, 0},
          {R"(num_iter: 2 concurrent_substeps: true substep { network: "a" num_iter: 100 }
               substep { network: ["a", "b"] num_iter: 50 })",
           300, 100},
          {R"(num_concurrent_instances: 3 substep { network: "a" num_iter: 100 }
               substep { num_concurrent_instances: 2 substep { network: "b" } })",
           300, 6},
      }) {
    SCOPED_TRACE(step);
    Reset();
    Run(StrCat(R"(network { name: "below" op { type: "LT" input: ["a", "three"] output: "go" }
                            external_output: "go" } execution_step {)",
               step, "}"));
    EXPECT_EQ(Integer("a"), a);
    EXPECT_EQ(Integer("b"), b);
  }
}

TEST_P(PlanTest, IsCheckedWholeBeforeAnythingRuns) {
  workspace.Feed({{"pair", Vector({1, 2})}, {"triple", Vector({1, 2, 3})}});
  for (const auto& [rest, cause] : std::vector<std::pair<const char*, const char*>>{
           {R"(execution_step { network: "enouhg" })", R"(did you mean "enough")"},
           {R"(network { name: "a" })", "two nets named"},
           {R"(execution_step { network: "a" substep {} })", "plan.pbtxt:1: step"},
           {R"(execution_step { network: "a" num_iter: 1 should_stop_blob: "s" })", "has both"},
           {R"(execution_step { network: "a" only_once: true })", "needs `should_stop_blob`"},
           {R"(execution_step { network: "a" report_net: "b" })", "needs `report_interval`"},
           {R"(execution_step { should_stop_blob: "s" })", "runs nothing"},
           {R"(execution_step { network: "a" should_stop_blob: "never" })", "neither fed nor"},
           {R"(execution_step { network: "a" should_stop_blob: "b" })", "must be one bool"},
           {R"(execution_step { criteria_network: "a" })", "one external_output"},
           {R"(execution_step { num_concurrent_instances: 2000000000 substep {} })", "1024"},
           {R"(network { name: "n" op { type: "Reluu" } } execution_step { network: "n" })",
            "unknown operator"},
           {R"(network { name: "n" op { type: "Relu" input: "absent" output: "y" } }
               execution_step { network: "n" })",
            "there is no blob"},
           {R"(network { name: "m" op { type: "Relu" input: "pair" output: "y" } }
               network { name: "n" op { type: "Add" input: ["y", "triple"] output: "z" } }
               execution_step { network: ["m", "n"] })",
            "float32[2]"},
           {R"(network { name: "n" op { type: "Save" input: "a" arg { name: "db" s: "no/f" } } }
               execution_step { network: "n" })",
            "does not exist"},
           {R"(network { name: "n" op { type: "CreateDB" output: "r" arg { name: "db" s: "f" } } }
               execution_step { network: "n" })",
            "cannot read it"},
       }) {
    SCOPED_TRACE(rest);
    EXPECT_ERROR(Run(StrCat(R"(execution_step { network: "a" })", rest)), cause);
    EXPECT_EQ(Integer("a"), 0);
  }
}

TEST_P(PlanTest, ChecksNoShapeThatOnlyARunCanTell) {
  workspace.Feed({{"list", Vector({})}, {"item", Vector({1})}, {"triple", Vector({1, 2, 3})}});
  PlanRunner runner(Plan(R"(
      network { name: "grow" op { type: "Concat" input: ["list", "item"] output: ["list", "sizes"]
                                  arg { name: "axis" i: 0 } } }
      network { name: "use" op { type: "Add" input: ["list", "triple"] output: "sum" } }
      execution_step { network: ["grow", "grow"] } execution_step { network: "grow" num_iter: 1 }
      execution_step { network: "use" } execution_step { network: "grow" num_iter: 2 })"),
                    options());
  EXPECT_FALSE(runner.Check(workspace));
  runner.Run(workspace);
  EXPECT_THAT(Values("sum"), ElementsAre(2, 3, 4));
}

TEST_P(PlanTest, KeepsWhatIsAskedForOrReadElsewhere) {
  Run(R"(network { name: "m" op { type: "Add" input: ["one", "one"] output: "passing" }
                             op { type: "Add" input: ["passing", "one"] output: "handed" }
                             op { type: "Add" input: ["handed", "one"] output: "asked" } }
         network { name: "n" op { type: "Add" input: ["handed", "a"] output: "inner" } }
         network { name: "o" op { type: "Add" input: ["inner", "one"] output: "a" } }
         execution_step { network: "m" }
         execution_step { network: ["n", "o"] num_iter: 2 create_workspace: true })",
      {"asked"});
  EXPECT_THAT(workspace.Names(), ElementsAre("a", "asked", "b", "handed", "one", "three"));
  EXPECT_EQ(Integer("a"), 8);
}

std::atomic<int> arrivals = 0;

// It ends only once another thread is in it too.
void RegisterMeeting(Registry& registry) {
  registry.Add(Schema("TestMeet").Input("X").Dynamic().RunsOn(DeviceType::kCpu));
  registry.AddDynamicKernel("TestMeet", DeviceType::kCpu, [](DynamicCall&) {
    const int everyone = (arrivals++ / 2 + 1) * 2;
    const auto deadline = std::chrono::steady_clock::now() + 20s;
    while (arrivals < everyone) {
      Require(std::chrono::steady_clock::now() < deadline, "nobody came");
      std::this_thread::sleep_for(100us);
    }
  });
}

TEST_P(PlanTest, ConcurrentNetsOverlapAndEachGetsItsOwnCount) {
  RegisterOperators(RegisterMeeting);
  RunNet({{"CreateMutex", {}, {"mutex"}}});
  Run(R"(network { name: "count" op { type: "AtomicIter" input: ["mutex", "a"] output: "a" }
                                 op { type: "TestMeet" input: "a" }
                                 op { type: "Copy" input: "a" output: "mine" } }
         network { name: "total" op { type: "Add" input: ["b", "mine"] output: "b" } }
         execution_step { num_concurrent_instances: 2
                          substep { network: ["count", "total"] num_iter: 20 create_workspace: true } })");
  EXPECT_EQ(Integer("a"), 40);
  EXPECT_EQ(Integer("b"), 40 * 41 / 2);
}

TEST_P(PlanTest, AReaderOfABlobSeesOnlyWholeUpdates) {
  workspace.Feed({{"w", Full({5000}, 0)}, {"step", Vector({1})}, {"spread", Vector({0})}});
  Run(R"(network { name: "update" op { type: "Add" input: ["w", "step"] output: "w" } }
         network { name: "look" op { type: "ReduceMax" input: "w" output: "most" }
                                op { type: "ReduceMin" input: "w" output: "least" }
                                op { type: "Sub" input: ["most", "least"] output: "gap" }
                                op { type: "Add" input: ["spread", "gap"] output: "spread" } }
         execution_step { concurrent_substeps: true substep { network: "update" num_iter: 300 }
                          substep { network: "look" num_iter: 300 }
                          substep { network: "look" run_every_ms: 1 } })",
      {"w"});
  EXPECT_THAT(Values("w"), testing::Each(300));
  EXPECT_THAT(Values("spread"), ElementsAre(0));
}

TEST_P(PlanTest, ASiblingOrAReportCanEndAStep) {
  for (const char* how : {"", "run_every_ms: 1"}) {
    Reset();
    workspace.Feed("stop", Tensor::From<bool>({}, {false}));
    Run(StrCat(R"(execution_step { concurrent_substeps: true
                    substep { network: "b" should_stop_blob: "stop" }
                    substep { network: ["a", "a", "a", "enough"] )",
               how, "} }"));
    EXPECT_GE(Integer("a"), 3);
    EXPECT_GE(Integer("b"), 1);
  }
}

TEST_P(PlanTest, OneFailureStopsTheOtherThreads) {
  workspace.Feed(
      {{"no", Tensor::From<bool>({}, {false})}, {"yes", Tensor::From<bool>({}, {true})}});
  EXPECT_ERROR(Run(R"(
      network { name: "bad" op { type: "Div" input: ["one", "a"] output: "a" } }
      network { name: "spin" op { type: "While" input: "yes" arg { name: "loop_net" n {} } } }
      execution_step { concurrent_substeps: true substep { network: "b" should_stop_blob: "no" }
                       substep { network: "spin" } substep { name: "doomed" network: "bad" } })"),
               "by zero", R"(the net "bad" of step "doomed")");
  EXPECT_TRUE(workspace.Has("a") && workspace.Has("b"));
}

TEST_P(PlanTest, ReportsProgressAndStopsBetweenIterations) {
  std::vector<PlanProgress> seen;
  const PlanResult result =
      Run(R"(execution_step { name: "epoch" num_iter: 100
                              substep { name: "batch" network: "a" } substep { network: "b" } })",
          {},
          {.progress = [&](const PlanProgress& progress) { seen.push_back(progress); },
           .progress_interval = 0ms,
           .watch = {"a"},
           .should_stop = [&] { return seen.size() > 8; }});
  EXPECT_TRUE(result.stopped);
  EXPECT_EQ(Integer("a"), 3);
  EXPECT_EQ(Integer("b"), 3);
  ASSERT_EQ(seen[0].steps.size(), 2);
  EXPECT_EQ(seen[0].steps[1].name, "batch");
  EXPECT_EQ(seen.back().steps[0].iteration, 3);
  EXPECT_EQ(seen.back().steps[0].iterations, 100);
  EXPECT_GT(seen.back().iterations_per_second, 0);
  EXPECT_GT(seen.back().seconds_left, 0);
  EXPECT_THAT(seen.back().blobs.at("a").ToVector<int64_t>(), ElementsAre(3));
}

TEST_P(PlanTest, SurvivesAFileInEitherForm) {
  const ExecutionPlan plan = Plan(R"(name: "p" execution_step { name: "s" num_iter: 2
      concurrent_substeps: true num_concurrent_instances: 2 report_net: "b" report_interval: 99
      substep { network: ["a", "enough"] should_stop_blob: "stop" only_once: true
                create_workspace: true }
      substep { network: "b" run_every_ms: 99000 } })");
  const std::string expected = PlanRunner(plan, options()).Explain(workspace);
  for (const char* file : {"plan.pb", "plan.txt"}) {
    SavePlan(plan, file);
    EXPECT_EQ(PlanRunner(LoadPlan(file), options()).Explain(workspace), expected);
    EXPECT_ERROR(LoadNet(file), "a plan");
    SaveNet(plan.nets[0], file);
    EXPECT_ERROR(LoadPlan(file), "this is a net, not a plan");
  }
}

TEST_P(PlanTest, ATrainingNetIsOneStretchAndOneGraph) {
  SaveRows({Full({8, 4}, 1)}, "rows.db");
  workspace.Feed({{"w", Full({2, 4}, 0)}});
  RunNet({{"CreateMutex", {}, {"mutex"}}, {"CreateDB", {}, {"reader"}, {{"db", "rows.db"}}}});
  // As Caffe2's front end writes it: the counter stays on the host.
  ExecutionPlan plan = Plan(R"(network { name: "train"
      op { type: "TensorProtosDBInput" input: "reader" output: "x" arg { name: "batch_size" i: 2 } }
      op { type: "Softmax" input: "x" output: "x" }
      op { type: "AtomicIter" input: ["mutex", "a"] output: "a" device_option { device_type: 0 } }
      op { type: "Cast" input: "a" output: "rate" arg { name: "to" i: 1 } }
      op { type: "Mul" input: ["x", "rate"] output: "step" }
      op { type: "Add" input: ["w", "step"] output: "w" }
      op { type: "Checkpoint" input: ["a", "w"] arg { name: "db" s: "ck" } arg { name: "every" i: 30 } }
      } execution_step { network: "train" num_iter: 40 })");
  plan.nets[0].device = device();
  PlanRunner runner(plan, {.outputs = {"x"}, .optimize = GetParam().optimize});
  const std::string explanation = runner.Explain(workspace);
  EXPECT_THAT(explanation, HasSubstr("5 operators in"));
  EXPECT_THAT(explanation, Not(HasSubstr("depend on data")));
  EXPECT_EQ(explanation.find("CUDA Graph"), explanation.rfind("CUDA Graph")) << explanation;
  EXPECT_TRUE(runner.Check(workspace));
  runner.Run(workspace);
  EXPECT_THAT(Values("w"), testing::Each(0.25 * 40 * 41 / 2));
}

class ReaderTest : public PlanFixture {
 protected:
  void SetUp() override {
    PlanFixture::SetUp();
    const Tensor x = Tensor::From<float>({5, 2}, {0, 0, 1, -1, 2, -2, 3, -3, 4, -4});
    SaveRows({x, Int32s({0, 1, 2, 3, 4})}, "rows.db");
    SaveTensors({{"x", x}, {"label", Int32s({0, 1, 2, 3, 4})}, {"short", Vector({1})}}, "rows.npz");
  }

  Ints Labels(const Arguments& source, int batch_size, int batches) {
    RunNet({{"CreateDB", {}, {"reader"}, source}});
    Runner read =
        Load({{"TensorProtosDBInput", {"reader"}, {"x", "label"}, {{"batch_size", batch_size}}}});
    Ints labels;
    for (int i = 0; i < batches; ++i) {
      read.Run(workspace);
      const Floats x = Values("x");
      for (size_t row = 0; const int64_t label : Integers("label")) {
        EXPECT_EQ(x.at(row++ * 2 + 1), -label);
        labels.push_back(label);
      }
    }
    return labels;
  }
};
DOPPIO_TEST_ON(Devices(), ReaderTest);

TEST_P(ReaderTest, EpochsWrap) {
  for (const char* file : {"rows.db", "rows.npz"}) {
    const Ints labels = Labels({{"db", file}}, 3, 200);
    for (size_t i = 0; i < labels.size(); ++i) ASSERT_EQ(labels[i], i % 5);
    EXPECT_THAT(workspace.Fetch("x").shape(), ElementsAre(3, 2));
    EXPECT_THAT(Labels({{"db", file}}, 0, 6), ElementsAre(0, 1, 2, 3, 4, 0));
    EXPECT_THAT(workspace.Fetch("x").shape(), ElementsAre(2));
  }
}

TEST_P(ReaderTest, ShardsTogetherAreTheWholeBatch) {
  for (const Arguments& source :
       {Arguments{{"db", "rows.db"}}, Arguments{{"db", "rows.npz"}, {"shuffle_seed", 7}}}) {
    const Ints whole = Labels(source, 6, 10);
    for (int shard = 0; shard < 3; ++shard) {
      Arguments sharded = source;
      sharded.insert({{"num_shards", 3}, {"shard_id", shard}});
      const Ints part = Labels(sharded, 2, 10);
      for (size_t i = 0; i < part.size(); ++i) EXPECT_EQ(part[i], whole[i * 3 + shard]);
    }
  }
}

TEST_P(ReaderTest, EachShuffledEpochHasEveryRowOnce) {
  const Ints labels = Labels({{"db", "rows.npz"}, {"shuffle_seed", 1}}, 5, 8);
  std::set<Ints> orders;
  for (auto epoch = labels.begin(); epoch != labels.end(); epoch += 5) {
    EXPECT_THAT(*orders.emplace(epoch, epoch + 5).first,
                testing::UnorderedElementsAre(0, 1, 2, 3, 4));
  }
  EXPECT_GT(orders.size(), 4);
  EXPECT_NE(labels, Labels({{"db", "rows.npz"}, {"shuffle_seed", 2}}, 5, 8));
}

TEST_P(ReaderTest, RefusesWhatItCannotRead) {
  const auto npz = [](Strings arrays) { return Arguments{{"db", "rows.npz"}, {"arrays", arrays}}; };
  EXPECT_ERROR(Labels(npz({"x", "y"}), 1, 1), "rows.npz: it has no array \"y\"");
  EXPECT_ERROR(Labels(npz({"x", "short"}), 1, 1), "different numbers of rows");
  EXPECT_ERROR(Labels(npz({"x"}), 1, 1), "1 array");
  EXPECT_ERROR(Labels({{"db", "rows.db"}}, -1, 1), "`batch_size`");
  EXPECT_ERROR(Labels({{"db", "rows.db"}, {"shard_id", 1}}, 1, 1), "`shard_id`");
  EXPECT_ERROR(Labels({{"db", "rows.db"}, {"db_type", "lmdb"}}, 1, 1), "`db_type`");
  EXPECT_ERROR(Labels({{"db", "rows.npz"}, {"db_type", "minidb"}}, 1, 1), "it is an npz");
  EXPECT_ERROR(Labels({{"db", "."}}, 1, 1), "LMDB");
  SaveRows({Vector({1})}, "rows.db");
  EXPECT_ERROR(Labels({{"db", "rows.db"}}, 1, 1), "record 0: it holds 1 tensor");
  std::filesystem::resize_file("rows.db", std::filesystem::file_size("rows.db") - 1);
  EXPECT_ERROR(Labels({{"db", "rows.db"}}, 1, 1), "ends inside record 0");
}

}  // namespace
}  // namespace doppio::test
