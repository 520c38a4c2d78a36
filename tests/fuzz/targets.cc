#include "doppio/tests/fuzz/targets.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <iterator>
#include <new>
#include <sstream>

#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/training_files.h"

namespace doppio::fuzz {
namespace {

namespace fs = std::filesystem;

class Folder {
 public:
  Folder() { fs::create_directory(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  const fs::path path = fs::temp_directory_path() / StrCat("doppio-fuzz-", getpid());
};

NamedTensors Samples() {
  const Tensor numbers = Tensor::From<float>({2, 3}, {0, 1, 2, 3, 4, 5});
  NamedTensors samples = {{"scalar", Tensor::From<double>({}, {0.5})},
                          {"empty", Tensor({DType::kInt64, {0, 2}})}};
  for (const DType dtype : kPlainTypes.members()) samples[StrCat(dtype)] = numbers.Cast(dtype);
  samples["quantized"] =
      numbers.Cast(DType::kUInt8).View({DType::kQUInt8, {2, 3}, {{0.5}, {3}}}, {3, 1});
  return samples;
}

std::vector<std::string> EachSaved(const char* extension) {
  std::vector<std::string> seeds;
  for (const auto& [name, tensor] : Samples()) {
    if (name == "quantized" && std::string_view(extension) == ".npy") continue;
    const fs::path file = FileOf("", extension);
    SaveTensor(tensor, file);
    seeds.push_back(ContentsOf(file));
  }
  return seeds;
}

// Printing reads the elements, and a copy reads them all.
void Use(const Tensor& tensor) { StrCat(tensor.Clone()); }

void UseArrays(std::string_view bytes) {
  if (!bytes.starts_with("PK")) return Use(LoadTensor(FileOf(bytes, ".npy")));
  for (const auto& [name, tensor] : LoadTensors(FileOf(bytes, ".npz"))) Use(tensor);
}

std::vector<std::string> ArraySeeds() {
  std::vector<std::string> seeds = EachSaved(".npy");
  const fs::path file = FileOf("", ".npz");
  for (const auto& sample : Samples()) {
    SaveTensors({sample, {"other", Tensor::From<int32_t>({1}, {7})}}, file);
    seeds.push_back(ContentsOf(file));
  }
  return seeds;
}

// The bytes are a formula, over a matrix and a vector of integers.
void UseFormula(std::string_view bytes) {
  std::ostringstream text;
  text << R"(function { name: "F" input: ["x", "n"] output: "y" arg { name: "a" f: 2 } formula: ")"
       << std::oct << std::setfill('0');
  for (const unsigned char byte : bytes) text << '\\' << std::setw(3) << int{byte};
  text << R"(" } op { type: "F" input: ["x", "n"] output: "y" })";
  Workspace workspace;
  workspace.Feed("x", Samples().at("float32"));
  workspace.Feed("n", Tensor::From<int64_t>({3}, {2, 0, 1}));
  RunBriefly(ParseNet(text.str()), workspace, true);
}

std::vector<std::string> FormulaSeeds() {
  return {"y = x * rsqrt(mean(x * x, -1) + 1e-5) * n ** a",
          "h = x.shape[-1] // 2; y = concatenate([-x[..., h:], x[:, :h:1]], axis=-1)[None, 0]",
          "y = where((n % 2 == 0) & ~(x < .5), 1, sin(pi)) * cast(x, float16)  # Why.\ny += 1",
          "y = takealong(reshape(x.T, (3, -1)), 0, n[:, None]).max() + position([2, 1])"};
}

Net Reading(const fs::path& file) {
  Net net;
  net.Add("CreateDB", {}, {"reader"}, {{"db", file.string()}, {"db_type", "minidb"}});
  net.Add("TensorProtosDBInput", {"reader"}, {"a", "b"}, {{"batch_size", 3}});
  return net;
}

void UseMinidb(std::string_view bytes) {
  const fs::path file = FileOf(bytes);
  Workspace workspace;
  try {
    LoadCheckpoint(file, workspace);
  } catch (const Error&) {
    Runner(Reading(file), {.threads = 1}).Run(workspace);
  }
  for (const std::string& name : workspace.Names()) {
    if (workspace.Get(name).is_tensor()) Use(workspace.Fetch(name));
  }
}

std::vector<std::string> MinidbSeeds() {
  std::vector<std::string> seeds;
  const fs::path file = FileOf("");
  for (const auto& [name, tensor] : Samples()) {
    Workspace workspace;
    workspace.Feed(name, tensor);
    Net net;
    net.Add(
        "Save", {name}, {},
        {{"db", file.string()}, {"db_type", "minidb"}, {"absolute_path", 1}, {"chunk_size", 4}});
    Runner(net).Run(workspace);
    seeds.push_back(ContentsOf(file));
    if (tensor.size() < 2 || name == "quantized") continue;
    SaveRows({tensor, Tensor::From<int32_t>({2}, {0, 1})}, file);
    seeds.push_back(ContentsOf(file));
  }
  return seeds;
}

bool ReachesOut(const Net& net) {
  return std::ranges::any_of(net.operators, [](const Operator& op) {
    const auto inner_reaches_out = [](const auto& argument) {
      const auto* inner = std::get_if<ArgumentValue::NetPointer>(&argument.second.variant());
      return inner != nullptr && ReachesOut(**inner);
    };
    return op.type == "Print" || op.arguments.contains("db") || op.arguments.contains("dbs") ||
           std::ranges::any_of(op.arguments, inner_reaches_out);
  });
}

}  // namespace

const std::vector<Target>& Targets() {
  static const std::vector<Target> kTargets = {
      {"arrays", UseArrays, ArraySeeds},
      {"minidb", UseMinidb, MinidbSeeds},
      {"tensors", [](std::string_view bytes) { Use(LoadTensor(FileOf(bytes, ".pb"))); },
       [] { return EachSaved(".pb"); }},
      {"formulas", UseFormula, FormulaSeeds},
      {"safetensors",
       [](std::string_view bytes) {
         for (const auto& [name, tensor] : LoadTensors(FileOf(bytes, ".safetensors"))) Use(tensor);
       },
       [] {
         const fs::path file = FileOf("", ".safetensors");
         SaveTensors(Samples(), file);
         return std::vector{ContentsOf(file)};
       }},
      {"tables", [](std::string_view bytes) { Use(LoadTensor(FileOf(bytes, ".csv"))); },
       [] { return std::vector<std::string>{",a,b\r\n0,1.5,\"2\"\r\n", "1,5;2\n3;true\n"}; }},
      {"nets", UseNet, NetSeeds},
      {"operators", UseOperators, OperatorSeeds},
      {"onnx", UseOnnx, OnnxSeeds}};
  return kTargets;
}

bool Accepts(const Target& target, std::string_view bytes) {
  SetWarningHandler([](const std::string&) {});
  try {
    target.use(bytes);
    return true;
  } catch (const Error&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

fs::path FileOf(std::string_view bytes, const char* extension) {
  static const Folder kFolder;
  fs::path file = kFolder.path / StrCat("input", extension);
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string ContentsOf(const fs::path& file) {
  std::ifstream in(file, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

void RunBriefly(const Net& net, Workspace& workspace, bool optimize) {
  constexpr int kMostSteps = 200;
  int steps = 0;
  Runner runner(net, {.device = kCpu, .threads = 1, .optimize = optimize, .poll = [&] {
                        Require(++steps < kMostSteps, "the run is long");
                      }});
  if (!ReachesOut(net)) runner.Run(workspace);
}

}  // namespace doppio::fuzz
