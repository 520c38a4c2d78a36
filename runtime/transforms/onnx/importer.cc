#include "doppio/runtime/transforms/onnx/importer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/operator_context.h"
#include "doppio/runtime/transforms/onnx/node.h"
#include "doppio/runtime/transforms/onnx/order.h"

#include "doppio/runtime/executor/declared_inputs.h"

namespace doppio::onnx {
namespace {

constexpr int64_t kMaxNodes = 1'000'000;
constexpr int kMaxDepth = 64;
constexpr size_t kMostFaultsShown = 20;

// Ends the import at once, where an Error is only noted.
struct PastLimit {
  std::string cause;
};

const Translator* FindTranslator(const std::string& type) {
  static const auto kByType = [] {
    std::map<std::string_view, Translator> by_type;
    for (const auto family :
         {ControlFlowTranslators, IndexingTranslators, LayerTranslators, PointwiseTranslators,
          QuantizedTranslators, ReductionTranslators, ShapeTranslators, WindowTranslators,
          ClassicalTranslators, FusionTranslators, RandomTranslators, SequenceTranslators,
          SignalTranslators, TransformerTranslators, TreeTranslators}) {
      for (const Translator& translator : family()) by_type.emplace(translator.type, translator);
    }
    return by_type;
  }();
  const auto found = kByType.find(type);
  return found != kByType.end() ? &found->second : nullptr;
}

// Sizes, indices and lone factors, as opposed to what training would change.
bool StandsInLine(const Value& value) {
  const Tensor& tensor = value.stored.tensor;
  if (value.may_be_fed) return false;
  if (!kFloatTypes.contains(tensor.dtype())) return tensor.size() <= kMaxKnownElements;
  return tensor.size() <= (value.is_initializer && tensor.rank() > 0 ? 0 : 1);
}

Arguments ConstantArguments(const Tensor& tensor) {
  Arguments arguments = {{"value", tensor}};
  // A file gives bfloat16 back as float32.
  if (tensor.dtype() == DType::kBFloat16) arguments["dtype"] = "bfloat16";
  return arguments;
}

void RequireSupported(const ValueDef& value) {
  Require(value.is_tensor, "sequences, maps, optionals and sparse tensors are not supported");
  if (value.data_type != 0) SupportedDType(value.data_type);
}

// The arguments of CheckTensor.
Arguments Declaration(const ValueDef& value) {
  Arguments declared;
  if (value.data_type != 0) declared["dtype"] = std::string(NameOfOnnxType(value.data_type));
  // Some exporters write no dimensions where they mean an unknown shape.
  if (value.shape && !value.shape->empty()) declared["shape"] = *value.shape;
  if (std::ranges::count(value.size_names, "") < std::ssize(value.size_names))
    declared["names"] = value.size_names;
  return declared;
}

// A vector of texts stands for their numbers.
Value StoredValue(std::string blob, const TensorDef& stored) {
  if (stored.texts.empty()) return {std::move(blob), stored};
  Ints numbers(stored.texts.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  return {.blob = std::move(blob),
          .stored = {.tensor = Tensor::From({std::ssize(numbers)}, numbers)},
          .labels = stored.texts};
}

std::string PlaceOf(const NodeDef& def) {
  const bool by_output = def.name.empty() && !def.outputs.empty();
  return StrCat("the ", def.type, " node ",
                by_output ? "that writes " + Quoted(def.outputs[0]) : Quoted(def.name));
}

}  // namespace

DType SupportedDType(int64_t data_type) {
  const std::optional<DType> dtype = DTypeOfOnnx(data_type);
  if (!dtype) Fail("tensors of ", NameOfOnnxType(data_type), " are not supported");
  return *dtype;
}

const Value& Scope::Find(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->values.find(name); found != scope->values.end())
      return found->second;
  }
  Fail(Quoted(name),
       " is not an input, an initializer or the output of a node that can run before");
}

void Scope::Define(const std::string& name, Value value) {
  Require(name.empty() || values.emplace(name, std::move(value)).second, Quoted(name),
          " is defined twice");
}

template <class Work>
void Importer::Try(const std::string& place, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    faults_.push_back(place + ": " + error.what());
  }
}

Model Importer::Run() && {
  const GraphDef& graph = model_.graph;
  for (const ValueDef& input : graph.inputs) taken_.insert(input.name);
  for (const TensorDef& initializer : graph.initializers) taken_.insert(initializer.name);
  for (const NodeDef& node : graph.nodes) taken_.insert(node.outputs.begin(), node.outputs.end());
  Scope scope = {.block = &main_, .opsets = &model_.opsets, .keeps_names = true};
  try {
    AddInputs(scope);
    AddNodes(graph, scope);
    AddOutputs(scope);
  } catch (const PastLimit& limit) {
    Fail(limit.cause);
  }
  ReportFaults();
  main_.net.name = graph.name;
  init_net_.name = graph.name + "_init";
  main_.net.file = init_net_.file = file_;
  return {std::move(init_net_), std::move(main_.net)};
}

void Importer::AddInputs(Scope& scope) {
  for (const TensorDef& initializer : model_.graph.initializers)
    Try("an initializer", [&] {
      Value value = StoredValue(initializer.name, initializer);
      value.is_initializer = true;
      scope.Define(initializer.name, std::move(value));
    });
  for (const ValueDef& input : model_.graph.inputs) {
    Value& value = scope.values[input.name];
    value.blob = input.name;
    value.may_be_fed = value.is_initializer;
    if (value.may_be_fed) continue;
    main_.net.external_inputs.push_back(input.name);
    Try("the input " + Quoted(input.name), [&] {
      RequireSupported(input);
      main_.net.Add("CheckTensor", {input.name}, {}, Declaration(input));
    });
  }
}

void Importer::AddOutputs(const Scope& scope) {
  if (model_.graph.outputs.empty()) faults_.emplace_back("the graph has no outputs");
  Net declarations;
  for (ValueDef output : model_.graph.outputs) {
    Try("the output " + Quoted(output.name), [&] {
      if (output.is_tensor && output.data_type != kText) RequireSupported(output);
      const Value& value = scope.Find(output.name);
      Arguments declared = Declaration(output);
      if (value.is_map ? !output.is_list_of_maps : value.labels.empty()) RequireSupported(output);
      Require(holding(value.blob) == Holding::kTensor,
              "sequences and optionals are supported only inside a model");
      if (!value.labels.empty()) {
        declared["dtype"] = value.is_map ? "float32" : "int64";
        declared["labels"] = value.labels;
      }
      const std::string blob = Use(value, main_);
      if (blob != output.name) main_.net.Add("Alias", {blob}, {output.name});
      main_.net.external_outputs.push_back(output.name);
      declarations.Add("CheckTensor", {output.name}, {}, std::move(declared));
    });
  }
  main_.net.arguments[kDeclaredOutputs] = std::make_shared<const Net>(std::move(declarations));
  if (!model_.metadata.empty()) main_.net.arguments[kMetadata] = model_.metadata;
}

std::vector<Value> Importer::AddGraph(const GraphDef& graph, const std::vector<Value>& inputs,
                                      Scope scope) {
  for (const TensorDef& initializer : graph.initializers)
    scope.Define(initializer.name, {NewBlob(initializer.name), initializer});
  // Before IR version 4, the initializers follow the real inputs in their list.
  int64_t count = std::ssize(graph.inputs);
  while (count > std::ssize(inputs) && scope.values.contains(graph.inputs[count - 1].name)) --count;
  Require(count == std::ssize(inputs), "its graph has ", Counted(count, "input"),
          ", and must have ", inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) scope.Define(graph.inputs[i].name, inputs[i]);
  AddNodes(graph, scope);
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueDef& output : graph.outputs) outputs.push_back(scope.Find(output.name));
  return outputs;
}

void Importer::AddNodes(const GraphDef& graph, Scope& scope) {
  if (++depth_ > kMaxDepth)
    throw PastLimit{StrCat("graphs and functions nest past the limit of ", kMaxDepth)};
  for (const NodeDef* node : InOrder(graph)) {
    const NodeDef& def = *node;
    if (++num_nodes_ > kMaxNodes)
      throw PastLimit{StrCat("it has more than ", kMaxNodes, " nodes, which is the limit")};
    Try(PlaceOf(def), [&] { AddNode(def, scope); });
    // After a fault, the nodes that follow are still checked.
    for (const std::string& output : def.outputs) scope.values.try_emplace(output, Value{output});
  }
  --depth_;
}

void Importer::AddNode(const NodeDef& def, Scope& scope) {
  if (const auto function = model_.functions.find(def.type); function != model_.functions.end())
    return AddCall(def, function->second, scope);
  const auto declared = scope.opsets->find(def.domain);
  if (declared == scope.opsets->end() && def.domain.empty())
    throw PastLimit{"it does not say which opset of ONNX it uses"};
  // ONNX Runtime's tools do not always list their own domain.
  const int64_t opset = declared != scope.opsets->end() ? declared->second : 1;
  if (def.domain.empty() && opset > kNewestOpset) {
    throw PastLimit{StrCat("it uses opset ", opset, ", and opsets 7 to ", kNewestOpset,
                           " are supported; export or convert it for one of those")};
  }
  const Translator* translator = FindTranslator(def.type);
  if (translator == nullptr || opset < translator->since) {
    ++unsupported_[StrCat(
        def.type, declared != scope.opsets->end() ? StrCat(" (opset ", opset) : " (no opset",
        translator != nullptr ? StrCat("; supported from opset ", translator->since) : "", ')')];
    return;
  }
  Node node(*this, scope, def, static_cast<int>(opset));
  translator->translate(node);
  node.Finish();
}

void Importer::AddCall(const NodeDef& def, const FunctionDef& function, Scope& scope) {
  Require(def.inputs.size() <= function.body.inputs.size() &&
              def.outputs.size() <= function.body.outputs.size(),
          "it has more inputs or outputs than the function that it calls");
  std::vector<Value> inputs(function.body.inputs.size());
  for (size_t i = 0; i < def.inputs.size(); ++i) {
    if (!def.inputs[i].empty()) inputs[i] = scope.Find(def.inputs[i]);
  }
  AttributeDefs arguments = ResolvedAttributes(def, scope);
  arguments.insert(function.defaults.begin(), function.defaults.end());
  const std::vector<Value> outputs =
      AddGraph(function.body, inputs,
               {.block = scope.block, .opsets = &function.opsets, .arguments = &arguments});
  for (size_t i = 0; i < def.outputs.size(); ++i) scope.Define(def.outputs[i], outputs[i]);
}

std::string Importer::NewBlob(const std::string& like) {
  std::string name = like;
  for (size_t number = taken_.size(); !taken_.insert(name).second; ++number)
    name = like + '_' + std::to_string(number);
  return name;
}

std::string Importer::Use(const Value& value, Block& block) {
  Require(!value.blob.empty(), "it needs an input that is left out");
  if (value.deferred != nullptr && block.constants.insert(value.blob).second) {
    Strings inputs;
    for (Value input : value.deferred->inputs) {
      // Only the operators that are deferred take constants of four bits, which are held in eight.
      if (IsFourBits(input.stored.data_type)) input.stored.data_type = 0;
      inputs.push_back(Use(input, block));
    }
    block.net.Add(value.deferred->type, std::move(inputs), {value.blob}, value.deferred->arguments)
        .name = value.deferred->name;
  }
  if (value.stored.data_type == 0 && !value.stored.tensor.defined()) return value.blob;
  if (value.stored.data_type != 0) SupportedDType(value.stored.data_type);
  if (StandsInLine(value)) {
    if (block.constants.insert(value.blob).second)
      block.net.Add("Constant", {}, {value.blob}, ConstantArguments(value.stored.tensor));
  } else if (weights_.insert(value.blob).second) {
    init_net_.Add("SharedConstant", {}, {value.blob}, ConstantArguments(value.stored.tensor));
    main_.net.external_inputs.push_back(value.blob);
  }
  return value.blob;
}

void Importer::ReportFaults() const {
  Strings lines;
  if (!unsupported_.empty()) {
    lines.push_back("it has " + Counted(std::ssize(unsupported_), "unsupported operator") + ':');
    for (const auto& [type, count] : unsupported_)
      lines.push_back(StrCat("  ", type, ", in ", Counted(count, "node")));
  }
  const size_t shown = std::min(faults_.size(), kMostFaultsShown);
  std::copy_n(faults_.begin(), shown, std::back_inserter(lines));
  if (shown < faults_.size()) lines.push_back(StrCat("and ", faults_.size() - shown, " more"));
  if (!lines.empty()) Fail(Join(lines, "\n"));
}

}  // namespace doppio::onnx
