#include <cstring>
#include <fstream>
#include <iterator>
#include <set>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/training_files.h"
#include "doppio/tests/runtime/training/plan_fixture.h"
#include "doppio/tests/support/values.h"

namespace doppio::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::string Bytes(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

Strings Records(const fs::path& file) {
  Strings records;
  for (std::string rest = Bytes(file); !rest.empty(); rest.erase(0, records.back().size())) {
    int32_t lengths[2];
    std::memcpy(lengths, rest.data(), sizeof(lengths));
    records.push_back(rest.substr(0, sizeof(lengths) + lengths[0] + lengths[1]));
  }
  return records;
}

std::set<std::string> Files() {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(".")) names.insert(entry.path().filename());
  return names;
}

class CheckpointTest : public PlanFixture {};
DOPPIO_TEST_ON(Devices(), CheckpointTest);

TEST_P(CheckpointTest, EveryDTypeSurvivesInChunks) {
  for (const DType dtype : (kPlainTypes | kQuantizedTypes).members()) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{5, 7}}) {
      TensorSpec spec = {dtype, shape};
      if (kQuantizedTypes.contains(dtype)) spec.quantization = {{0.5F}, {3}};
      const Tensor tensor = Sample(spec);
      workspace.Feed("x", Scattered(tensor, device()));
      RunNet({{"Save", {"x"}, {}, {{"db", "f"}, {"chunk_size", 8}}},
              {"Load", {}, {"y"}, {{"db", "f"}, {"source_blob_names", Strings{"x"}}}}});
      EXPECT_TRUE(Same(workspace.Fetch("y"),
                       dtype == DType::kBFloat16 ? tensor.Cast(DType::kFloat32) : tensor));
    }
  }
}

// against_caffe2.py wrote the file.
TEST_P(CheckpointTest, ReadsWhatCaffe2Wrote) {
  RunNet({{"Load", {}, {}, {{"db", CAFFE2_FILE}, {"load_all", 1}}},
          {"AtomicIter", {"mutex", "count"}, {"count"}}});
  EXPECT_THAT(Values("matrix"), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
  EXPECT_TRUE(Same(workspace.Fetch("half"), Make({DType::kFloat16, {2}}, {1, -2})));
  EXPECT_TRUE(
      Same(workspace.Fetch("quantized"), Make({DType::kQUInt8, {2}, {{0.5F}, {3}}}, {3, 7})));
  EXPECT_EQ(*workspace.Get("text").object<std::string>(), "hello");
  EXPECT_EQ(Integer("count"), 42);
}

TEST_P(CheckpointTest, TakesCaffe2sArguments) {
  workspace.Feed({{"gpu_0/w", Vector({1})}, {"v", Vector({2})}});
  RunNet({{"Save", {"gpu_0/w"}, {}, {{"db", "f"}, {"strip_prefix", "0/"}}},
          {"Save", {"v"}, {}, {{"db", "g"}, {"blob_name_overrides", Strings{"u"}}}},
          {"Load", {}, {"new/u", "new/w"}, {{"dbs", Strings{"f", "g"}}, {"add_prefix", "new/"}}},
          {"DBExists", {}, {"exists"}, {{"db_name", "g"}}}});
  EXPECT_THAT(Values("new/w"), ElementsAre(1));
  EXPECT_THAT(Values("new/u"), ElementsAre(2));
  EXPECT_EQ(Integer("exists"), 1);

  Load({{"Negative", {"v"}, {"left"}},
        {"Negative", {"v"}, {"u"}},
        {"CreateDB", {}, {"reader"}, {{"db", "g"}}},
        {"Load", {"reader"}, {"left", "u"}, {{"allow_incomplete", 1}}},
        {"Sub", {"u", "left"}, {"y"}}},
       {"y"})
      .Run(workspace);
  EXPECT_THAT(Values("y"), ElementsAre(4));
  EXPECT_ERROR(RunNet({{"Load", {}, {"w"}, {{"dbs", Strings{"f", "./f"}}}}}),
               "already been loaded");
  EXPECT_ERROR(RunNet({{"Save", {"v", "v"}, {}, {{"db", "f"}}}}), "twice");
  EXPECT_ERROR(RunNet({{"Save", {"v"}, {}, {{"db", "f"}, {"db_type", "lmdb"}}}}), "minidb");
}

TEST_P(CheckpointTest, ADamagedFileIsRefusedAndChangesNothing) {
  workspace.Feed("x", Vector({1, 2, 3, 4, 5}));
  RunNet({{"Save", {"three", "x"}, {}, {{"db", "f"}, {"chunk_size", 2}}}});
  const Strings record = Records("f");
  ASSERT_EQ(record.size(), 4);
  Runner load =
      Load({{"Load", {}, {"a", "b"}, {{"db", "g"}, {"source_blob_names", Strings{"three", "x"}}}}});
  const auto load_from = [&](const std::string& bytes) {
    std::ofstream("g", std::ios::binary) << bytes;
    load.Run(workspace);
  };
  const std::string whole = Bytes("f");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_ERROR(load_from(whole.substr(0, size)), "g: ");
  }
  EXPECT_ERROR(load_from(whole + record[0].substr(0, 20)), "ends inside record 4");
  EXPECT_ERROR(load_from(record[0] + record[1] + record[3]), "lacks the chunk", "[2, 4)");
  EXPECT_ERROR(load_from(record[1] + whole), "two of its chunks");
  EXPECT_ERROR(load_from(record[0]), "cut short");
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ 1 << bit % 8);
    EXPECT_ERROR(load_from(flipped), "g: ") << bit;
  }
  EXPECT_EQ(Integer("a"), 0);
  load_from(record[2] + record[1] + record[0] + record[3]);
  EXPECT_THAT(Values("b"), ElementsAre(1, 2, 3, 4, 5));
}

TEST_P(CheckpointTest, ThePatternIsNeverAFormat) {
  const auto checkpoint = [&](const char* pattern) {
    return Load({{"AtomicIter", {"one", "a"}, {"a"}},
                 {"Checkpoint", {"a"}, {}, {{"db", pattern}, {"every", 3}}}});
  };
  Runner runner = checkpoint("100%%_%03lld.db");
  for (int i = 0; i < 7; ++i) runner.Run(workspace);
  workspace.Feed("a", Count(11));
  runner.Run(workspace);
  EXPECT_THAT(Files(), ElementsAre("100%_003.db", "100%_006.db", "100%_012.db"));
  for (const char* pattern : {"%s", "%n", "%d%d", "%", "%999999999999d", "%*d", "%1$d"}) {
    EXPECT_ERROR(checkpoint(pattern), "it may hold one %d");
  }
}

// Readers, random numbers and state in a workspace of its own, none of which Checkpoint lists.
constexpr const char* kTraining = R"(
    network { name: "open"
      op { type: "CreateDB" output: "reader" arg { name: "db" s: "rows.npz" }
           arg { name: "shuffle_seed" i: 1 } }
      op { type: "ConstantFill" output: "w" arg { name: "shape" ints: 3 } } }
    network { name: "begin" op { type: "Cast" input: "w" output: "sum" arg { name: "to" s: "bfloat16" } } }
    network { name: "train"
      op { type: "TensorProtosDBInput" input: "reader" output: "x" arg { name: "batch_size" i: 3 } }
      op { type: "AtomicIter" input: ["one", "a"] output: "a" }
      op { type: "Checkpoint" input: ["a", "w"] arg { name: "db" s: "ck_%d" } arg { name: "every" i: 2 } }
      op { type: "UniformFill" input: "x" output: "noise" }
      op { type: "Mul" input: ["x", "noise"] output: "step" }
      op { type: "Add" input: ["w", "step"] output: "w" }
      op { type: "Cast" input: "step" output: "short" arg { name: "to" s: "bfloat16" } }
      op { type: "Add" input: ["sum", "short"] output: "sum" } }
    network { name: "end" op { type: "Cast" input: "sum" output: "long" arg { name: "to" i: 1 } }
                          op { type: "Add" input: ["w", "long"] output: "w" } }
    execution_step { network: "open" }
    execution_step { num_iter: 3 substep { create_workspace: true substep { network: "begin" }
      substep { network: ["train", "b"] num_iter: 4 } substep { network: "end" } } })";

class ResumeTest : public PlanFixture {
 protected:
  void SetUp() override {
    PlanFixture::SetUp();
    SaveTensors({{"x", Vector({1, 2, 3, 4, 5, 6, 7})}}, "rows.npz");
  }

  PlanResult Train(PlanControl control = {}) {
    Reset();
    return Run(kTraining, {"w"}, std::move(control));
  }
};
DOPPIO_TEST_ON(Devices(), ResumeTest);

TEST_P(ResumeTest, FromEveryCheckpointEqualsAnUnbrokenRun) {
  EXPECT_EQ(Train({.resume = true}).resumed_from, "");
  const Floats expected = Values("w");
  const Strings last = Records("ck_12");
  for (int count = 12; count > 0; count -= 2) {
    Train({.resume_from = StrCat("ck_", count)});
    EXPECT_EQ(Values("w"), expected) << count;
    EXPECT_EQ(Integer("b"), 12);
    // The last record says when the run resumed.
    EXPECT_TRUE(std::equal(last.begin(), last.end() - 1, Records("ck_12").begin()));
  }
  EXPECT_EQ(Train({.resume = true}).resumed_from, "ck_12");
}

TEST_P(ResumeTest, AStopSavesACheckpoint) {
  Train();
  const Floats expected = Values("w");
  for (int count = 2; count <= 12; count += 2) fs::remove(StrCat("ck_", count));
  int stops = 0;
  const auto after_one_more = [asked = 0]() mutable { return ++asked > 3; };
  while (Train({.should_stop = after_one_more, .resume = true}).stopped) ASSERT_LT(++stops, 20);
  EXPECT_GT(stops, 3);
  EXPECT_EQ(Values("w"), expected);
}

TEST_P(ResumeTest, ListedBlobsAreAsTheOperatorSawThem) {
  Train();
  RunNet({{"Load", {}, {"before"}, {{"db", "ck_2"}, {"source_blob_names", Strings{"w"}}}}});
  LoadCheckpoint("ck_2", workspace);
  for (size_t i = 0; i < 3; ++i) EXPECT_LT(Values("before")[i], Values("w")[i]);
}

TEST_P(ResumeTest, ConcurrentStepsAreSavedAtRest) {
  const std::string plan = R"(
      network { name: "count" op { type: "AtomicIter" input: ["one", "a"] output: "a" }
        op { type: "Checkpoint" input: "a" arg { name: "db" s: "ck_%d" } arg { name: "every" i: 40 } } }
      execution_step { num_concurrent_instances: 2 substep { network: "count" num_iter: 100 }
                       substep { network: "b" num_iter: 500 } })";
  Run(plan);
  for (int count = 40; count <= 200; count += 40) {
    Reset();
    Run(plan, {}, {.resume_from = StrCat("ck_", count)});
    EXPECT_EQ(Integer("a"), 200);
    EXPECT_EQ(Integer("b"), 1000);
  }
}

TEST_P(ResumeTest, RefusesAFileThatDoesNotFit) {
  Train();
  const Strings record = Records("ck_4");
  for (size_t missing = 0; missing < record.size(); ++missing) {
    if (record[missing].find("w#%0") != std::string::npos) continue;  // The plan has a later value.
    std::string bytes;
    for (size_t i = 0; i < record.size(); ++i) bytes += i == missing ? "" : record[i];
    SaveText(bytes, "ck_99");
    EXPECT_ERROR(Train({.resume_from = "ck_99"}), "ck_99: ");
    EXPECT_EQ(Integer("a"), 0);
  }
  EXPECT_ERROR(Run(R"(execution_step { network: "a" })", {}, {.resume_from = "ck_4"}),
               "other steps");
  EXPECT_ERROR(Run(R"(execution_step { network: "a" })", {}, {.resume = true}), "no Checkpoint");
}

TEST_P(ResumeTest, LoadFindsWeightsThatCheckpointDoesNotList) {
  Run(R"(network { name: "n" op { type: "AtomicIter" input: ["one", "a"] output: "a" }
           op { type: "Checkpoint" input: "a" arg { name: "db" s: "ck" } } }
         execution_step { network: ["b", "n"] num_iter: 5 })");
  Reset();
  RunNet({{"Load", {}, {}, {{"db", "ck"}, {"load_all", 1}}}});
  EXPECT_EQ(Integer("b"), 5);
}

void RegisterCounters(Registry& registry) {
  const auto counter = [](const char* type) {
    return Schema(type).Output("N").RunsOn(DeviceType::kCpu).Shapes([](const OpContext&) {
      return std::vector{TensorSpec{DType::kInt64}};
    });
  };
  registry.Add(counter("TestForgets").Stateful());
  registry.Add(counter("TestRemembers")
                   .Stateful<int>([](int count) { return StrCat(count); },
                                  [](std::string_view text) { return std::stoi(StrCat(text)); }));
  for (const char* type : {"TestForgets", "TestRemembers"}) {
    registry.AddKernel(type, DeviceType::kCpu, [](KernelSetup& setup) -> Kernel {
      return [count = setup.State<int>(0)](const KernelCall& call) {
        *call.output<int64_t>(0) = ++*count;
      };
    });
  }
}

TEST_P(ResumeTest, ACustomOperatorsStateIsSavedOrThePlanIsRefused) {
  RegisterOperators(RegisterCounters);
  const auto plan = [](const char* type, int iterations) {
    return StrCat(R"(network { name: "n" op { output: "n" type: ")", type, R"(" }
                       op { type: "AtomicIter" input: ["one", "a"] output: "a" }
                       op { type: "Checkpoint" input: "a" arg { name: "db" s: "ck" } } }
                     execution_step { network: "n" num_iter: )",
                  iterations, "}");
  };
  EXPECT_ERROR(Run(plan("TestForgets", 5)), "TestForgets", "state");
  Run(plan("TestRemembers", 5));
  Reset();
  Run(plan("TestRemembers", 8), {"n"}, {.resume = true});
  EXPECT_EQ(Integer("n"), 8);
}

TEST_P(CheckpointTest, ASavedReaderKeepsItsPosition) {
  SaveRows({Int32s({0, 1, 2, 3})}, "rows.db");
  const Operator take = {"TensorProtosDBInput", {"reader"}, {"row"}};
  RunNet({{"CreateDB", {}, {"reader"}, {{"db", "rows.db"}}},
          take,
          {"Save", {"reader"}, {}, {{"db", "f"}}},
          take,
          {"Load", {}, {"reader"}, {{"db", "f"}}},
          take});
  EXPECT_EQ(Integer("row"), 1);
}

TEST_P(CheckpointTest, ExportsTheForwardPartForInference) {
  Net net = MakeNet({{"TensorProtosDBInput", {"reader"}, {"x", "label"}},
                     {"Scale", {"x"}, {"x"}, {{"scale", 2.0}}},
                     {"Mul", {"x", "w"}, {"h"}},
                     {"Dropout", {"h"}, {"h", "mask"}, {{"is_test", 0}}},
                     {"Gather", {"h", "order"}, {"y"}},
                     {"Sub", {"y", "label"}, {"loss"}}});
  net.Add("Negative", {"y"}, {"y"}).is_gradient = true;
  workspace.Feed({{"w", Vector({1, 10})}, {"order", Int32s({1, 0})}});
  const Model model = ExportModel(net, workspace, {"x"}, {"y"});
  EXPECT_ERROR(ExportModel(net, workspace, {"x"}, {"loss"}), "a reader's batch");
  EXPECT_ERROR(ExportModel(net, workspace, {"x"}, {"z"}), "does not write");
  workspace = {};
  EXPECT_ERROR(ExportModel(net, workspace, {"x"}, {"y"}), "neither an input nor");

  workspace.Feed("x", Vector({3, 4}));
  RunInitNet(model.init_net, workspace, options());
  Runner(model.net, options()).Run(workspace);
  EXPECT_THAT(Values("y"), ElementsAre(80, 6));
}

TEST_P(CheckpointTest, ExportKeepsLayersThatReuseTheInputsName) {
  const Net net =
      MakeNet({{"Sqr", {"x"}, {"h"}}, {"Relu", {"h"}, {"x"}}, {"Negative", {"x"}, {"y"}}});
  EXPECT_EQ(ExportModel(net, workspace, {"x"}, {"y"}).net.operators.size(), 3);
}

}  // namespace
}  // namespace doppio::test
