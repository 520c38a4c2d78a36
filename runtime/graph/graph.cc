#include "doppio/runtime/graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace doppio {

bool Node::may_fail() const {
  if (is<KernelWork>()) return kernel()->schema->may_fail || IsFromPlugin(*kernel()->kernel);
  for (const Loop& loop : loops()) {
    for (const Instruction& instruction : loop.program.code) {
      if (instruction.primitive == Primitive::kCheckIndex) return true;
      if (!instruction.has_fault_code()) continue;
      const Instruction& divisor = loop.program.code[instruction.args[1]];
      if (divisor.primitive != Primitive::kConstant || divisor.immediate == 0) return true;
    }
  }
  return false;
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

void Graph::TakeUsedValues(const std::vector<Value>& all) {
  std::vector<Value> used;
  std::unordered_map<ValueId, ValueId> numbers;
  const auto number = [&](ValueId id) {
    const auto [entry, is_new] = numbers.emplace(id, used.size());
    if (is_new) used.push_back(all[id]);
    return entry->second;
  };
  const auto renumber = [&](ValueId& id) {
    const ValueId root = number(all[id].root);
    id = number(id);
    used[id].root = used[root].root = root;
  };
  for (Node& node : nodes) {
    std::ranges::for_each(node.inputs, renumber);
    std::ranges::for_each(node.outputs, renumber);
  }
  for (Output& output : outputs) renumber(output.value);
  for (Derivation& derivation : derivations) {
    renumber(derivation.value);
    std::ranges::for_each(derivation.blobs, renumber);
  }
  for (Value& value : used) {
    if (value.source != Value::Source::kConstant) value.known = {};
  }
  values = std::move(used);
}

size_t Graph::bytes() const {
  constexpr size_t kLists = 128;  // Of shapes, maps and the like, in each.
  size_t total = (sizeof(Assumption) + kLists) * assumptions.size() + sizeof(Note) * notes.size();
  for (const OperatorSpecs& op : specs)
    total += sizeof(op) + (sizeof(TensorSpec) + kLists) * (op.inputs.size() + op.outputs.size());
  for (const Value& value : values)
    total += sizeof(value) + kLists + (value.known.defined() ? value.known.bytes() : 0);
  for (const Node& node : nodes) total += sizeof(node) + 4 * kLists + node.code().size_bytes();
  return total;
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
