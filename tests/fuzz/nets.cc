// Net and plan files; and nets of any operators, which the bytes choose from the catalogue.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/graph/bindings.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/tests/fuzz/targets.h"

namespace doppio::fuzz {
namespace {

constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr int64_t kPastInt32 = int64_t{1} << 31;
// Small, or too large to be allocated.
constexpr std::array<int64_t, 20> kInts = {1,
                                           2,
                                           0,
                                           3,
                                           4,
                                           -1,
                                           1,
                                           2,
                                           5,
                                           17,
                                           -2,
                                           33,
                                           -7,
                                           kPastInt32 - 1,
                                           kPastInt32,
                                           -kPastInt32,
                                           kHighest >> 8,
                                           kHighest / 2 + 1,
                                           kHighest,
                                           -kHighest - 1};
constexpr std::array<float, 8> kFloats = {1, 0.5, 2, 0, -1, 1e-30, INFINITY, NAN};
constexpr std::array kWords = {"NCHW",   "NHWC",    "constant", "edge", "reflect",
                               "wrap",   "float32", "float16",  "int8", "quint8",
                               "linear", "nearest", "cubic",    "step", "cosine",
                               "add",    "max",     "C",        ""};

// Takes each choice from the next byte. Past the end, every choice is the first.
class NetMaker {
 public:
  explicit NetMaker(std::string_view bytes) : bytes_(bytes) {}

  size_t Below(size_t count) {
    if (bytes_.empty()) return 0;
    const auto byte = static_cast<uint8_t>(bytes_[0]);
    bytes_.remove_prefix(1);
    return byte % count;
  }

  Net Make(Workspace& workspace) {
    Net net;
    do net.operators.push_back(MakeOperator(workspace));
    while (net.operators.size() < 4 && Below(4) == 1);
    net.external_outputs = net.operators.back().outputs;
    return net;
  }

 private:
  template <class Choices>
  auto OneOf(const Choices& choices) {
    return choices[Below(choices.size())];
  }

  template <class List, class Choices>
  List ListOf(const Choices& choices) {
    List list(Below(6));
    for (auto& item : list) item = OneOf(choices);
    return list;
  }

  Tensor MakeTensor() {
    using enum DType;
    constexpr std::array kDTypes = {kFloat32, kInt64, kInt32,  kFloat32, kBool,  kFloat64,
                                    kFloat16, kUInt8, kQUInt8, kQInt32,  kInt16, kQInt8};
    const DType dtype = OneOf(kDTypes);
    if (Below(2) == 1) shape_ = ListOf<Shape>(std::array{2, 1, 3, 4, 0, 17, 1, 2});
    Ints values(NumElements(shape_) <= 4096 ? NumElements(shape_) : NumElements(shape_ = {2}));
    for (size_t i = 0; i < values.size(); ++i) values[i] = i < 8 ? OneOf(kInts) : values[i % 8];
    Tensor stored = Tensor::From(shape_, values).Cast(StorageOf(dtype));
    if (!kQuantizedTypes.contains(dtype)) return stored;
    return stored.View({dtype, shape_, {{0.5}, {0}}}, stored.strides());
  }

  ArgumentValue MakeArgument(ArgumentKind kind) {
    switch (kind) {
      case ArgumentKind::kInt: return OneOf(kInts);
      case ArgumentKind::kFloat: return OneOf(kFloats);
      case ArgumentKind::kString: return std::string(OneOf(kWords));
      case ArgumentKind::kInts: return ListOf<Ints>(kInts);
      case ArgumentKind::kFloats: return ListOf<Floats>(kFloats);
      case ArgumentKind::kStrings: return ListOf<Strings>(kWords);
      case ArgumentKind::kTensor: return MakeTensor();
      case ArgumentKind::kNet:
        return std::make_shared<const Net>(Net{.operators = {{"Not", {"0"}, {"0"}}}});
      default: return {};
    }
  }

  size_t Count(const std::vector<OperatorSignature::Port>& ports) {
    using enum OperatorSignature::Count;
    size_t count = 0;
    for (const auto& port : ports)
      count += (port.count != kOptional) + (port.count != kOne) * Below(2);
    return count;
  }

  Operator MakeOperator(Workspace& workspace) {
    static const Strings kTypes = OperatorTypes();
    const size_t high = Below(256);
    Operator op = {kTypes[(high * 256 + Below(256)) % kTypes.size()]};
    const OperatorSignature signature = SignatureOf(op.type);
    op.inputs.resize(Count(signature.inputs));
    op.outputs.resize(Count(signature.outputs));
    for (std::string& input : op.inputs) {
      const bool is_new = blobs_ == 0 || Below(3) != 1;
      input = StrCat(is_new ? blobs_++ : blobs_ - 1 - Below(blobs_));
      if (is_new) workspace.Feed(input, MakeTensor());
    }
    for (std::string& output : op.outputs)
      output = StrCat(blobs_ > 0 && Below(8) == 1 ? Below(blobs_) : blobs_++);
    for (const auto& arg : signature.args) {
      if (arg.required || Below(3) == 1) op.arguments[arg.name] = MakeArgument(OneOf(arg.kinds));
    }
    return op;
  }

  std::string_view bytes_;
  Shape shape_ = {2, 2, 3, 3};  // Most operators want inputs that are alike.
  size_t blobs_ = 0;
};

}  // namespace

void UseNet(std::string_view bytes) {
  if (bytes.find("execution_step") != std::string_view::npos) {
    const PlanRunner checked(ParsePlan(bytes), {.device = kCpu});
    return;
  }
  const Net net = ParseNet(bytes);
  ToDot(ParseNet(ToPrototxt(net)));
  Workspace workspace;
  workspace.Feed("x", Tensor::From<float>({1, 1, 2, 2}, {1, -2, 3, 4}));
  RunBriefly(net, workspace, true);
}

std::vector<std::string> NetSeeds() {
  std::vector<std::string> seeds = {
      R"(name: "a" device_option { device_type: 0 } external_input: "x" external_output: "y"
op { type: "GivenTensorFill" output: "w" arg { name: "shape" ints: [1, 1, 1, 2] }
     arg { name: "values" floats: [0.5, 2] } }
op { type: "Conv" input: ["x", "w"] output: "y" engine: "CUDNN" arg { name: "order" s: "NCHW" } })",
      R"(op { type: "ConstantFill" output: "go" arg { name: "dtype" i: 5 } arg { name: "value" i: 1 } }
op { type: "While" input: "go" arg { name: "loop_net" n {
  op { type: "If" input: "go" arg { name: "then_net" n { op { type: "Relu" input: "x" output: "x" } } } }
  op { type: "Not" input: "go" output: "go" } } } })",
      R"(op { type: "CreateScope" output: "s" }
op { type: "Do" input: ["x", "s"] output: ["y", "s"] arg { name: "inner_blobs" strings: ["a", "b"] }
     arg { name: "outer_blobs_idx" ints: [0, 1] }
     arg { name: "net" n { op { type: "Copy" input: "a" output: "b" } } } })",
      R"(op { type: "Gradient" input: ["x", "x"] output: "dx" arg { name: "given" ints: 0 }
     arg { name: "wanted" ints: 0 } arg { name: "of" n { op { type: "Gelu" input: "x" output: "y" } } } })"};
  for (const std::string& text : std::vector(seeds)) {
    const std::filesystem::path file = FileOf("", ".pb");
    SaveNet(ParseNet(text), file);
    seeds.push_back(ContentsOf(file));
  }
  seeds.emplace_back(R"(network { name: "n" op { type: "Iter" input: "i" output: "i" } }
execution_step { concurrent_substeps: true substep { network: "n" num_iter: 2 }
  substep { should_stop_blob: "stop" only_once: true substep { network: "n" } }
  report_net: "n" report_interval: 1 })");
  return seeds;
}

void UseOperators(std::string_view bytes) {
  NetMaker maker(bytes);
  const size_t mode = maker.Below(4);
  Workspace workspace;
  Net net = maker.Make(workspace);
  if (mode == 2 && !net.external_outputs.empty()) AddGradients(net, net.external_outputs[0]);
  RunBriefly(net, workspace, mode != 1);
}

std::vector<std::string> OperatorSeeds() {
  std::vector<std::string> seeds;
  for (size_t type = 0; type < OperatorTypes().size(); ++type) {
    for (const char mode : {0, 2}) {
      std::string& seed = seeds.emplace_back(64, 0);
      seed.replace(0, 3, {mode, static_cast<char>(type / 256), static_cast<char>(type % 256)});
    }
  }
  return seeds;
}

}  // namespace doppio::fuzz
