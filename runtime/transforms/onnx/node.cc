#include "doppio/runtime/transforms/onnx/node.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio::onnx {

AttributeDefs ResolvedAttributes(const NodeDef& def, const Scope& scope) {
  AttributeDefs resolved;
  for (const auto& [name, attribute] : def.attributes) {
    if (attribute.reference.empty()) {
      resolved.emplace(name, attribute);
      continue;
    }
    Require(scope.arguments != nullptr, "`", name,
            "` refers to a function's attribute, outside one");
    const auto found = scope.arguments->find(attribute.reference);
    if (found != scope.arguments->end()) resolved.emplace(name, found->second);
  }
  return resolved;
}

Node::Node(Importer& importer, Scope& scope, const NodeDef& def, int opset)
    : importer_(importer),
      scope_(scope),
      def_(def),
      opset_(opset),
      block_(scope.block),
      attributes_(ResolvedAttributes(def, scope)),
      inputs_read_(def.inputs.size()),
      outputs_(def.outputs.size()) {
  Require(!def.outputs.empty(), "it has no outputs");
}

bool Node::has_input(int index) const {
  return index < num_inputs() && !def_.inputs[index].empty() &&
         !scope_.Find(def_.inputs[index]).blob.empty();
}

bool Node::has_output(int index) const {
  return index < num_outputs() && !def_.outputs[index].empty();
}

const Value& Node::value(int index) {
  const Value& found = labelled_value(index);
  Require(found.labels.empty(), "input ", index,
          " is text or a map, which only a model's output may be");
  return found;
}

const Value& Node::labelled_value(int index) {
  Require(has_input(index), "it needs input ", index);
  inputs_read_[index] = true;
  return scope_.Find(def_.inputs[index]);
}

std::string Node::input(int index) {
  const std::string blob = Use(value(index));
  return rounded_ > 0 ? Add("Widen", {blob}) : blob;
}

Strings Node::inputs() {
  int count = num_inputs();
  while (count > 0 && !has_input(count - 1)) --count;
  Strings blobs(count);
  for (int i = 0; i < count; ++i) blobs[i] = input(i);
  return blobs;
}

std::string Node::output(int index) {
  if (!has_output(index)) return NewBlob();
  std::string& blob = outputs_[index].blob;
  const std::string& name = def_.outputs[index];
  if (blob.empty()) {
    blob = scope_.keeps_names ? name : importer_.NewBlob(name);
    if (index < rounded_) wide_outputs_[index] = NewBlob();
  }
  return index < rounded_ ? wide_outputs_[index] : blob;
}

Strings Node::outputs() {
  Strings blobs(num_outputs());
  for (int i = 0; i < num_outputs(); ++i) blobs[i] = output(i);
  return blobs;
}

Tensor Node::weight(int index) { return has_input(index) ? value(index).stored.tensor : Tensor(); }

Tensor Node::constant(int index) {
  return has_input(index) && !value(index).may_be_fed ? weight(index) : Tensor();
}

std::optional<Ints> Node::constant_ints(int index) {
  const Tensor tensor = constant(index);
  if (!tensor.defined() || kFloatTypes.contains(tensor.dtype()) || tensor.rank() > 1) return {};
  return tensor.Cast(DType::kInt64).ToVector<int64_t>();
}

std::optional<float> Node::constant_float(int index) {
  const Tensor tensor = constant(index);
  if (!tensor.defined() || tensor.size() != 1) return {};
  const double number = *tensor.Cast(DType::kFloat64).data<double>();
  const double largest =
      kFloatTypes.contains(tensor.dtype()) ? std::numeric_limits<float>::max() : 0x1p24;
  if (!(std::abs(number) <= largest) || static_cast<float>(number) != number) return {};
  return static_cast<float>(number);
}

const AttributeDef& Node::Read(std::string_view name) {
  const auto found = attributes_.find(name);
  Require(found != attributes_.end(), "it needs the attribute `", name, '`');
  Ignore(name);
  return found->second;
}

const ArgumentValue& Node::Get(std::string_view name, ArgumentKind kind) {
  const std::optional<ArgumentValue>& given = Read(name).value;
  if (!given || given->kind() != kind)
    Fail("the attribute `", name, "` must be given in the field `", kind, '`');
  return *given;
}

int64_t Node::Int(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !has(name) ? *fallback : Get(name, ArgumentKind::kInt).as<int64_t>();
}

float Node::Float(std::string_view name, std::optional<float> fallback) {
  return fallback && !has(name) ? *fallback : Get(name, ArgumentKind::kFloat).as<float>();
}

std::string Node::String(std::string_view name, const std::optional<std::string>& fallback) {
  return fallback && !has(name) ? *fallback : Get(name, ArgumentKind::kString).as<std::string>();
}

std::string Node::Choice(std::string_view name, const Strings& choices) {
  std::string choice = String(name, choices[0]);
  Require(std::ranges::count(choices, choice) > 0, '`', name, "` is ", Quoted(choice),
          ", which is not supported; it may be ", Join(choices, ", "));
  return choice;
}

const TensorDef& Node::TensorAttribute(std::string_view name) {
  const std::optional<TensorDef>& tensor = Read(name).tensor;
  if (!tensor) Fail("the attribute `", name, "` must be a tensor");
  if (!tensor->tensor.defined()) SupportedDType(tensor->data_type);
  return *tensor;
}

Tensor Node::Numbers(std::string_view name) {
  const AttributeDef& attribute = Read(name);
  if (attribute.tensor) return TensorAttribute(name).tensor;
  const auto list = [](const auto& values) { return Tensor::From({std::ssize(values)}, values); };
  if (attribute.value && attribute.value->kind() == ArgumentKind::kInts)
    return list(attribute.value->as<Ints>());
  return list(Get(name, ArgumentKind::kFloats).as<Floats>());
}

const GraphDef& Node::Graph(std::string_view name) {
  const GraphDef* graph = Read(name).graph.get();
  if (graph == nullptr) Fail("the attribute `", name, "` must be a graph");
  return *graph;
}

Arguments Node::Pass(const Strings& names, ArgumentKind kind) {
  Arguments arguments;
  for (const std::string& name : names) {
    if (has(name)) arguments[name] = Get(name, kind);
  }
  return arguments;
}

std::string Node::Add(const std::string& type, Strings inputs, Arguments arguments) {
  std::string blob = NewBlob();
  Add(type, std::move(inputs), {blob}, std::move(arguments));
  return blob;
}

void Node::Add(const std::string& type, Strings inputs, Strings outputs, Arguments arguments) {
  Operator& op = block_->net.Add(type, std::move(inputs), std::move(outputs), std::move(arguments));
  op.name = def_.name;
  op.random_seed = seed_;
}

void Node::Emit(const std::string& type, Strings inputs, Arguments arguments) {
  Add(type, std::move(inputs), {output(0)}, std::move(arguments));
}

Value Node::Deferring(const std::string& type, std::vector<Value> inputs, Arguments arguments) {
  // A tensor that cannot be held is this node's fault.
  for (const Value& input : inputs) {
    if (input.stored.data_type != 0 && !IsFourBits(input.stored.data_type))
      SupportedDType(input.stored.data_type);
  }
  return {.blob = NewBlob(),
          .deferred = std::make_shared<const Deferred>(
              Deferred{type, std::move(inputs), std::move(arguments), def_.name})};
}

void Node::Defer(const std::string& type, std::vector<Value> inputs, Arguments arguments) {
  Bind(0, {.blob = output(0),
           .deferred = Deferring(type, std::move(inputs), std::move(arguments)).deferred});
}

void Node::Label(int index, Strings labels) { outputs_[index].labels = std::move(labels); }

void Node::Bind(int index, Value value) { outputs_[index] = std::move(value); }

void Node::BindConstant(TensorDef tensor) { Bind(0, {output(0), std::move(tensor)}); }

std::string Node::NewBlob() { return importer_.NewBlob(def_.outputs[0] + "/t"); }

std::string Node::SizeAlong(const std::string& blob, int64_t axis) {
  return Add("Gather", {Add("Shape", {blob}), Vector({axis})});
}

std::string DTypeAttribute(Node& node, std::string_view name, std::optional<int64_t> fallback) {
  return std::string(Name(SupportedDType(node.Int(name, fallback))));
}

std::string Node::Like(double number, const std::string& blob) {
  return Add("CastLike", {Constant(Tensor::From<double>({}, {number})), blob});
}

ArgumentValue::NetPointer Node::Nested(const std::function<void()>& write) {
  Block nested;
  Block* outer = std::exchange(block_, &nested);
  write();
  block_ = outer;
  block_->constants.clear();
  return std::make_shared<const Net>(std::move(nested.net));
}

Strings Node::Inline(const GraphDef& graph, const Strings& inputs) {
  std::vector<Value> values;
  for (const std::string& blob : inputs) values.push_back({blob});
  const Scope inner = {block_, scope_.opsets, &scope_, scope_.arguments};
  Strings blobs;
  for (const Value& result : importer_.AddGraph(graph, values, inner)) blobs.push_back(Use(result));
  return blobs;
}

void Node::Finish() {
  for (const auto& [index, wide] : wide_outputs_)
    Add("CastLike", {wide, Use(value(0))}, {outputs_[index].blob}, {});
  for (const auto& [name, attribute] : attributes_) {
    if (name.starts_with("__")) continue;  // ONNX leaves such names to tools, for their notes.
    Require(read_.contains(name), "the attribute `", Escaped(name), "` is not supported at opset ",
            opset_);
  }
  for (int i = 0; i < num_inputs(); ++i) {
    Require(inputs_read_[i] || !has_input(i), "input ", i, " is not supported at opset ", opset_);
  }
  for (int i = 0; i < num_outputs(); ++i) {
    Require(!has_output(i) || !outputs_[i].blob.empty(), "output ", i, " is not supported");
    scope_.Define(def_.outputs[i], std::move(outputs_[i]));
  }
}

}  // namespace doppio::onnx
