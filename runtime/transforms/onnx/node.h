#pragma once

// What a translator sees of an ONNX node, and how it writes operators for it.

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/runtime/transforms/onnx/importer.h"

namespace doppio::onnx {

// It keeps track of what the translator reads and writes. An attribute, input or output that is
// left over could change the result, so the node is then refused.
class Node {
 public:
  Node(Importer& importer, Scope& scope, const NodeDef& def, int opset);

  const std::string& type() const { return def_.type; }
  // Without its domain.
  std::string name() const { return def_.type.substr(def_.type.rfind('.') + 1); }
  // Other domains follow ONNX's newest definitions.
  int opset() const { return def_.domain.empty() ? opset_ : kNewestOpset; }
  int num_inputs() const { return static_cast<int>(def_.inputs.size()); }
  int num_outputs() const { return static_cast<int>(def_.outputs.size()); }
  bool has_input(int index) const;
  bool has_output(int index) const;

  // The blobs.
  std::string input(int index);
  Strings inputs();
  // An empty int64 vector stands for an input that is left out.
  std::string input_or_none(int index) { return has_input(index) ? input(index) : Vector({}); }
  std::string output(int index);
  Strings outputs();

  // From here on, inputs that are halves come as float32, and the first `rounded` outputs go back
  // to the dtype of input 0. So a node that becomes several operators rounds once.
  void ComputeWide(int rounded = 1) { rounded_ = rounded; }

  // The first refuses text.
  const Value& value(int index);
  const Value& labelled_value(int index);
  Value value_or_none(int index) {
    return has_input(index) ? value(index) : Stored(Tensor({DType::kInt64, {0}}));
  }
  Holding& holding(const std::string& blob) { return importer_.holding(blob); }
  // The tensor, if the file holds it. A `weight` may yet be fed; a `constant` may not.
  Tensor weight(int index);
  Tensor constant(int index);
  // The elements of a constant that is a few integers, or one float that float32 holds.
  std::optional<Ints> constant_ints(int index);
  std::optional<float> constant_float(int index);

  bool has(std::string_view name) const { return attributes_.contains(name); }
  // These fail if the attribute is of another kind, or is missing and has no fallback.
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = {});
  bool Flag(std::string_view name, bool fallback = false) { return Int(name, fallback) != 0; }
  float Float(std::string_view name, std::optional<float> fallback = {});
  std::string String(std::string_view name, const std::optional<std::string>& fallback = {});
  // The first of the choices is the default.
  std::string Choice(std::string_view name, const Strings& choices);
  const ArgumentValue& Get(std::string_view name, ArgumentKind kind);
  const TensorDef& TensorAttribute(std::string_view name);
  Tensor Numbers(std::string_view name);  // From a tensor, or a list of either kind.
  const GraphDef& Graph(std::string_view name);
  // Those of these attributes that the node has, as arguments of the same names.
  Arguments Pass(const Strings& names, ArgumentKind kind);
  void Ignore(std::string_view name) { read_.emplace(name); }

  // Writes an operator whose output is a new blob.
  std::string Add(const std::string& type, Strings inputs, Arguments arguments = {});
  void Add(const std::string& type, Strings inputs, Strings outputs, Arguments arguments);
  // Writes the operator that gives output 0.
  void Emit(const std::string& type, Strings inputs, Arguments arguments = {});
  // The same, but it is written only if the output is used.
  void Defer(const std::string& type, std::vector<Value> inputs, Arguments arguments = {});
  Value Deferring(const std::string& type, std::vector<Value> inputs, Arguments arguments = {});
  // The output's elements number these texts.
  void Label(int index, Strings labels);
  // For the random operators that follow.
  void Seed(uint32_t seed) { seed_ = seed; }
  // An output is a value that needs no operator.
  void Bind(int index, Value value);
  void BindConstant(TensorDef tensor);

  std::string NewBlob();
  Value Stored(const Tensor& tensor) { return {NewBlob(), {.tensor = tensor}}; }
  std::string Constant(const Tensor& tensor) { return Use(Stored(tensor)); }
  // The size of one dimension, as a vector.
  std::string SizeAlong(const std::string& blob, int64_t axis);
  std::string Scalar(int64_t number) { return Constant(Tensor::From<int64_t>({}, {number})); }
  std::string Vector(const Ints& list) { return Constant(Tensor::From({std::ssize(list)}, list)); }
  // A scalar of another blob's dtype.
  std::string Like(double number, const std::string& blob);
  std::string Use(const Value& value) { return importer_.Use(value, *block_); }

  // The operators that `write` adds make a net of their own.
  ArgumentValue::NetPointer Nested(const std::function<void()>& write);
  // Translates a graph that sees the names around it, and returns the blobs of its outputs.
  Strings Inline(const GraphDef& graph, const Strings& inputs);

  void Finish();

 private:
  const AttributeDef& Read(std::string_view name);

  Importer& importer_;
  Scope& scope_;
  const NodeDef& def_;
  int opset_;
  Block* block_;
  AttributeDefs attributes_;
  std::set<std::string, std::less<>> read_;
  std::vector<bool> inputs_read_;
  std::vector<Value> outputs_;
  int rounded_ = 0;
  std::optional<uint32_t> seed_;
  std::map<int, std::string> wide_outputs_;
};

// Inside a function, an attribute may refer to one of the call's.
AttributeDefs ResolvedAttributes(const NodeDef& def, const Scope& scope);

struct Translator {
  std::string_view type;
  int since;  // The opset of the oldest definition that it follows.
  void (*translate)(Node&);
};

using Translators = std::vector<Translator>;

// A file each.
Translators ClassicalTranslators();
Translators ControlFlowTranslators();
Translators FusionTranslators();
Translators IndexingTranslators();
Translators LayerTranslators();
Translators PointwiseTranslators();
Translators QuantizedTranslators();
Translators RandomTranslators();
Translators ReductionTranslators();
Translators SequenceTranslators();
Translators ShapeTranslators();
Translators SignalTranslators();
Translators TransformerTranslators();
Translators TreeTranslators();
Translators WindowTranslators();

// For an operator that Doppio has under the same name, with the same inputs and no attributes.
inline void Same(Node& node) { node.Emit(node.type(), node.inputs()); }

// Gives a tensor or a list another name.
void Assign(Node& node, const std::string& from, const std::string& to);

// The attribute, which is a number of TensorProto.DataType, as the name of a dtype.
std::string DTypeAttribute(Node& node, std::string_view name, std::optional<int64_t> fallback = {});

// What Gemm gives, before any activation.
std::string GemmResult(Node& node);

// An RNN, a GRU or an LSTM with these weights, and the node's other inputs before `end`.
void EmitRecurrent(Node& node, const std::string& type, const std::string& w, const std::string& r,
                   int end);

// The attributes of a pooling, as arguments.
Arguments PoolArguments(Node& node);

// The window's attributes, as arguments of Conv or a pooling.
Arguments WindowArguments(Node& node);
// Applies an operator that works on the last dimension to another one.
std::string AlongAxis(Node& node, const std::string& type, const std::string& x, int64_t axis);

}  // namespace doppio::onnx
