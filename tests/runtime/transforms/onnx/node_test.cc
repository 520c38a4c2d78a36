// ONNX's published tests: each gives its expected result, or is refused.
//
//   DOPPIO_ONNX_DATA=DIR      The folder that holds node/, in place of the installed one
//   DOPPIO_ONNX_SHARD=3/16    Only every 16th test, from number 3 on
//   DOPPIO_WRITE_DOCS=1       Rewrite the table in docs/onnx.md

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <sstream>

#include "doppio/runtime/files.h"
#include "doppio/runtime/predictor.h"
#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/values.h"

namespace doppio::test {
namespace {

namespace fs = std::filesystem;

constexpr size_t kTestsOfOnnx112 = 932;
constexpr size_t kTestsOfOnnx114 = 1168;

std::string Setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

std::string Contents(const fs::path& file) { return StrCat(std::ifstream(file).rdbuf()); }

std::set<fs::path> Cases(const std::string& suite) {
  const fs::path folder = fs::path(Setting("DOPPIO_ONNX_DATA", ONNX_DATA)) / suite;
  if (!fs::exists(folder)) return {};
  return {fs::directory_iterator(folder), {}};
}

// The file holds a TensorProto.
Tensor ReadTensor(const fs::path& file) {
  onnx::ModelProto model;
  onnx::TensorProto& tensor = *model.mutable_graph()->add_initializer();
  Require(tensor.ParseFromString(Contents(file)), "cannot read ", file);
  tensor.set_name("t");
  model.mutable_graph()->add_output()->set_name("t");
  const Model imported = ParseOnnx(model.SerializeAsString());
  const Net& holder = imported.net.operators.empty() ? imported.init_net : imported.net;
  return holder.operators[0].arguments.at("value").as<Tensor>();
}

// Why the test is refused, or "" if it is not. A wrong answer fails.
std::string Refusal(const fs::path& folder, Options options) {
  // ONNX's own.
  constexpr Tolerance kTolerance = {.relative = 1e-3, .absolute = 1e-7};
  const auto file = [&](const char* kind, size_t index) {
    return folder / "test_data_set_0" / StrCat(kind, '_', index, ".pb");
  };
  const std::string name = folder.filename();
  // They shrink by a scale that leaves a side of a fraction, which later releases of ONNX round.
  static const bool is_old = Cases("node").size() <= kTestsOfOnnx114;
  if (is_old && name.starts_with("test_resize_downsample_scales") &&
      name.ends_with("align_corners"))
    return "not run: ONNX has since changed the expected values";
  if (is_old && name == "test_maxunpool_export_with_output_shape")
    return "not run: its indices do not count in the output's shape, as exporters' do";
  if (name == "test_cast_FLOAT_to_BFLOAT16" && Cases("node").size() == kTestsOfOnnx114)
    return "not run: its stored values are cut off, and not rounded";
  // The stored values are one draw of NumPy's.
  const bool is_random =
      name.starts_with("test_bernoulli") ||
      (name.starts_with("test_training_dropout") && name.find("zero_ratio") == std::string::npos);
  options.threads = 1;
  try {
    const Model model = LoadOnnx(folder / "model.onnx");
    NamedTensors inputs;
    for (size_t i = 0; fs::exists(file("input", i)); ++i)
      inputs[model.net.external_inputs.at(i)] = ReadTensor(file("input", i));
    const NamedTensors outputs = Predictor(model.init_net, model.net, options).Run(inputs);
    for (size_t i = 0; i < model.net.external_outputs.size(); ++i) {
      const Tensor& output = outputs.at(model.net.external_outputs[i]);
      const Tensor expected = ReadTensor(file("output", i));
      if (is_random)
        EXPECT_EQ(output.spec(), expected.spec()) << name;
      else
        EXPECT_EQ(Difference(output, expected, kTolerance), "") << name;
    }
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

// A test with "_expanded" in its name spells out the operator of the test without it.
std::string OperatorOf(const fs::path& folder) {
  const std::string name = folder.filename();
  const fs::path plain = folder.parent_path() / name.substr(0, name.find("_expanded"));
  onnx::ModelProto model;
  model.ParseFromString(Contents((fs::exists(plain) ? plain : folder) / "model.onnx"));
  return model.graph().node().rbegin()->op_type();
}

// The first fault, without its place or its advice.
std::string Cause(const std::string& refusal) {
  if (refusal.find("sequences, maps") != std::string::npos) return "sequences or optionals";
  if (refusal.find("the net takes bfloat16") != std::string::npos)
    return "bfloat16 given as uint16";
  std::istringstream lines(refusal);
  std::string line;
  std::getline(lines, line);
  if (line.find("unsupported operator") != std::string::npos) {
    std::getline(lines >> std::ws, line);
    return "no " + line.substr(0, line.find_first_of(";)")) + ')';
  }
  line.erase(0, line.rfind(": ") + 2);
  return line.substr(0, std::min(line.find(';'), line.find(", since")));
}

class SupportTable {
 public:
  void Add(const std::string& type, const std::string& refusal) {
    Row& row = rows_[type];
    ++row.tests;
    row.passed += refusal.empty() ? 1 : 0;
    if (!refusal.empty()) row.causes.insert(Cause(refusal));
  }

  // Operators that pass all their tests share a row.
  std::string Text() const {
    Row all;
    Row whole;
    std::string types;
    std::string lines;
    for (const auto& [type, row] : rows_) {
      all.tests += row.tests;
      all.passed += row.passed;
      if (row.causes.empty()) {
        whole.tests = whole.passed += row.tests;
        types += (types.empty() ? "" : ", ") + type;
      } else {
        lines += Line(type, row);
      }
    }
    return "| Operator | Passed | Why the others are refused |\n|---|---|---|\n" +
           Line(types, whole) + lines + Line("**All**", all);
  }

 private:
  struct Row {
    int tests = 0;
    int passed = 0;
    std::set<std::string> causes;
  };

  static std::string Line(const std::string& types, const Row& row) {
    std::string causes;
    for (const std::string& cause : row.causes) causes += (causes.empty() ? "" : "; ") + cause;
    return StrCat("| ", types, " | ", row.passed, " of ", row.tests, " | ", causes, " |\n");
  }

  std::map<std::string, Row> rows_;
};

class OnnxPublishedTest : public TargetTest {
 protected:
  void SetUp() override {
    TargetTest::SetUp();
    SetWarningHandler([](const std::string&) {});
  }
  void TearDown() override {
    SetWarningHandler(nullptr);
    TargetTest::TearDown();
  }

  static std::vector<fs::path> Shard(const std::set<fs::path>& cases) {
    const std::string shard = Setting("DOPPIO_ONNX_SHARD", "0/1");
    const size_t count = std::stoul(shard.substr(shard.find('/') + 1));
    const std::vector<fs::path> all(cases.begin(), cases.end());
    std::vector<fs::path> chosen;
    for (size_t i = std::stoul(shard); i < all.size(); i += count) chosen.push_back(all[i]);
    return chosen;
  }
};

// So the table, which comes from the CPU, holds for every device.
TEST_P(OnnxPublishedTest, PassesWhatTheCpuPasses) {
  int passed = 0;
  for (const char* suite : {"node", "pytorch-converted", "pytorch-operator", "simple"}) {
    for (const fs::path& folder : Shard(Cases(suite))) {
      const std::string refusal = Refusal(folder, options());
      passed += refusal.empty() ? 1 : 0;
      if (!refusal.empty()) {
        EXPECT_EQ(refusal, Refusal(folder, {}));
      }
    }
  }
  EXPECT_GT(passed, 0);
  RecordProperty("passed", passed);
}

DOPPIO_TEST_ON(Devices(), OnnxPublishedTest);

TEST(OnnxSupportTest, TheTableIsCurrent) {
  const std::set<std::string> required = {
      "Add", "And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual",
      "Not", "Or",  "Trilu", "Xor"};
  const std::set<fs::path> cases = Cases("node");
  SupportTable table;
  for (const fs::path& folder : cases) {
    const std::string type = OperatorOf(folder);
    const std::string refusal = Refusal(folder, {});
    table.Add(type, refusal);
    EXPECT_TRUE(refusal.empty() || !required.contains(type) || cases.size() != kTestsOfOnnx112)
        << refusal;
  }
  if (cases.size() != kTestsOfOnnx112)
    GTEST_SKIP() << "Not ONNX 1.12's tests. These give:\n" << table.Text();
  // It ends the page.
  const std::string page = Contents(ONNX_PAGE);
  const std::string current = page.substr(0, page.find("| Operator | Passed")) + table.Text();
  if (Setting("DOPPIO_WRITE_DOCS", "") == "1") return SaveText(current, ONNX_PAGE);
  EXPECT_EQ(page, current) << "Run this test with DOPPIO_WRITE_DOCS=1";
}

}  // namespace
}  // namespace doppio::test
