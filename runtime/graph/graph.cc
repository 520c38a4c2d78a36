#include "doppio/runtime/graph/graph.h"

#include <algorithm>
#include <utility>

namespace doppio {

bool Node::may_fail() const {
  if (is<KernelWork>()) return kernel()->schema->may_fail || IsFromPlugin(*kernel()->kernel);
  return std::ranges::any_of(code(), [&](const Instruction& instruction) {
    if (instruction.primitive != Primitive::kDiv || kFloatTypes.contains(instruction.dtype))
      return false;
    const Instruction& divisor = code()[instruction.args[1]];
    return divisor.primitive != Primitive::kConstant || divisor.immediate == 0;
  });
}

ValueId Graph::AddRoot(Value value) {
  if (value.strides.empty()) value.strides = ContiguousStrides(value.spec.shape);
  value.root = static_cast<ValueId>(values.size());
  return values.emplace_back(std::move(value)).root;
}

ValueId Graph::AddRootLike(ValueId value, Device device) {
  const Value& like = values[value];
  return AddRoot({.spec = like.spec, .device = device, .blob = like.blob, .op = like.op});
}

ValueId Graph::AddView(ValueId of, TensorSpec spec, Strides strides, int64_t offset) {
  const Value& base = values[of];
  const int64_t start = spec.size() == 0 ? 0 : base.offset + offset;
  Value view = {std::move(spec), base.device, std::move(strides), base.root, start};
  values.push_back(std::move(view));
  return static_cast<ValueId>(values.size()) - 1;
}

const Node& Graph::Append(Node node, std::vector<Node>& to) {
  // What the net's own operators compute is never cached, unless it is a fill.
  const bool is_fill = node.is<Loop>() && node.inputs.empty() && node.loop().affines.empty();
  Steadiness steadiness =
      (node.is_derived || is_fill) && !node.left_alone ? Steadiness::kSteady : Steadiness::kChanges;
  for (const ValueId input : node.inputs) steadiness = std::min(steadiness, root(input).steadiness);
  for (const ValueId output : node.outputs) values[output].steadiness = steadiness;
  return to.emplace_back(std::move(node));
}

ValueId Graph::AddCopy(ValueId value, std::vector<Node>& to) {
  const ValueId id = AddRootLike(value, values[value].device);
  const Value& copy = values[id];
  to.push_back({.device = copy.device,
                .inputs = {value},
                .outputs = {id},
                .operators = copy.op >= 0 ? std::vector{copy.op} : std::vector<int>{},
                .work = CopyLoop(copy.spec.dtype, copy.spec.shape)});
  return id;
}

void Graph::Alias(ValueId root, ValueId target) {
  values[root].root = values[target].root;
  values[root].offset = values[target].offset;
}

void Graph::Resolve(ValueId id) {
  Value& value = values[id];
  while (values[value.root].root != value.root) {
    value.offset += values[value.root].offset;
    value.root = values[value.root].root;
  }
}

void Graph::ResolveAll() {
  for (ValueId value = 0; value < std::ssize(values); ++value) Resolve(value);
}

bool Graph::SameElements(ValueId a, ValueId b) const {
  const Value& x = values[a];
  const Value& y = values[b];
  return a == b ||
         (x.root == y.root && x.offset == y.offset && x.strides == y.strides && x.spec == y.spec);
}

Tensor Graph::Known(ValueId id) const {
  const Value& value = values[id];
  const Tensor& whole = root(id).known;
  return whole.defined() ? whole.View(value.spec, value.strides, value.offset) : Tensor();
}

void RethrowFor(const CheckedNet& net, const Graph& graph, const Node& node) {
  if (node.operators.empty()) throw;
  const int op = node.kernel() != nullptr ? node.kernel()->index : node.operators.back();
  net.Rethrow(op, graph.input_specs(op));
}

bool AcceptsLayout(const Node& node, bool is_output, size_t index, const TensorSpec& spec,
                   const Strides& strides) {
  if (node.is<Loop>() || node.is<Concatenation>() || IsContiguous(spec.shape, strides)) return true;
  return node.kernel() != nullptr && node.kernel()->schema->layouts &&
         node.kernel()->schema->layouts(
             {node.device.type, is_output, static_cast<int>(index), spec, strides});
}

}  // namespace doppio
