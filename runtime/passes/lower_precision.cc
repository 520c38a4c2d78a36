// Layers of float32 with weights become layers of halves. Each tensor that one reads or writes gets
// a narrow twin, which later nodes read in its place. Loops still compute in float32, and fusion
// then leaves only the twins in memory.

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

constexpr DType kWide = DType::kFloat32;

// Its inputs 1 and 2 are then a filter and a bias.
bool HasParameters(const Node& node) {
  return node.kernel()->schema->linear_layer || node.runs("_ConvTranspose");
}

class Narrower {
 public:
  Narrower(Graph& graph, DType half)
      : graph_(graph), uses_(graph), half_(half), old_(graph.nodes) {}

  void Run() {
    for (Node node : old_) {
      if (const size_t operands = NarrowOperandsOf(node); operands > 0) {
        Narrow(std::move(node), operands);
      } else {
        if (node.is<Loop>() && !node.is_derived) ReadTwins(node);
        nodes_.push_back(std::move(node));
      }
    }
    graph_.nodes = std::move(nodes_);
  }

 private:
  // How many of the node's first inputs become halves, with its output.
  size_t NarrowOperandsOf(const Node& node) const {
    const auto is_wide = [&](ValueId id) { return graph_.root(id).spec.dtype == kWide; };
    const auto has_twin = [&](ValueId id) { return twins_.contains(graph_.root_id(id)); };
    if (!node.is<KernelWork>() || !AbilitiesOf(node.device).multiplies_halves || node.is_derived ||
        node.outputs.size() != 1 || !is_wide(node.outputs[0]) ||
        IsFromPlugin(*node.kernel()->kernel))
      return 0;
    const size_t count = node.runs("_Attention") ? 3 : node.inputs.size();
    if (!std::all_of(node.inputs.begin(), node.inputs.begin() + count, is_wide)) return 0;
    // What is trained keeps float32, in which its gradients do not vanish.
    if (HasParameters(node)) return graph_.IsWeight(node.inputs[1]) ? count : 0;
    if (node.runs("_Pool")) return has_twin(node.inputs[0]) ? count : 0;
    // For a few rows, narrowing a cache would take longer than using it does.
    constexpr int64_t kFewRows = 16;
    const bool multiplies = node.runs("_Attention") || node.runs("_MatMul");
    return multiplies && !twins_.empty() &&
                   (graph_.values[node.inputs[0]].spec.shape.end()[-2] > kFewRows ||
                    has_twin(node.inputs[1]))
               ? count
               : 0;
  }

  ValueId AddTwinRoot(ValueId root) {
    const Value& wide = graph_.values[root];
    return twins_[root] = graph_.AddRoot({.spec = {half_, wide.spec.shape},
                                          .device = wide.device,
                                          .strides = wide.strides,
                                          .blob = wide.blob,
                                          .op = wide.op});
  }

  ValueId ViewOf(ValueId twin, ValueId id) {
    if (id == graph_.root_id(id)) return twin;
    const Value view = graph_.values[id];
    const ValueId narrow =
        graph_.AddView(twin, {half_, view.spec.shape}, view.strides, view.offset);
    graph_.values[narrow].blob = view.blob;
    return narrow;
  }

  void AddCast(const Node& like, ValueId from, ValueId to, bool is_derived) {
    const TensorSpec& source = graph_.values[from].spec;
    Loop loop = CopyLoop(source.dtype, source.shape);
    loop.program.code.push_back({Primitive::kCast, graph_.values[to].spec.dtype, {0, -1, -1}});
    loop.program.results = {1};
    graph_.Append({.device = like.device,
                   .inputs = {from},
                   .outputs = {to},
                   .operators = {like.operators[0]},
                   .work = std::move(loop),
                   .is_derived = is_derived},
                  nodes_);
  }

  // The same elements as halves, made now unless they exist.
  ValueId TwinOf(ValueId id, const Node& reader, bool is_parameter = false) {
    const ValueId root = graph_.root_id(id);
    if (twins_.contains(root)) return ViewOf(twins_[root], id);
    const Value wide = graph_.values[root];
    if (wide.extent_bytes() != wide.spec.bytes() ||
        std::ranges::any_of(wide.strides, std::bind_front(std::greater(), 0))) {
      const ValueId copy = graph_.AddRoot({{half_, graph_.values[id].spec.shape}, wide.device});
      AddCast(reader, id, copy, is_parameter);
      return copy;
    }
    const int producer = uses_.producer(root);
    if (producer >= 0 && old_[producer].is<Concatenation>() && !old_[producer].is_derived &&
        !uses_.is_output(root) && wide.appends_to == kNoBlob) {
      Node concat = old_[producer];
      for (ValueId& part : concat.inputs) part = TwinOf(part, reader);
      concat.outputs = {AddTwinRoot(root)};
      nodes_.push_back(std::move(concat));
    } else {
      AddCast(reader, root, AddTwinRoot(root), is_parameter);
    }
    return ViewOf(twins_[root], id);
  }

  void Narrow(Node node, size_t operands) {
    for (size_t i = 0; i < operands; ++i)
      node.inputs[i] = TwinOf(node.inputs[i], node, HasParameters(node) && (i == 1 || i == 2));
    const ValueId wide = node.outputs[0];
    node.outputs[0] = AddTwinRoot(wide);
    nodes_.push_back(node);
    AddCast(node, node.outputs[0], wide, false);
  }

  // What was fed, or is a weight, stays exact for those who do not multiply it.
  void ReadTwins(Node& node) {
    std::vector<bool> is_narrowed(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      ValueId& input = node.inputs[i];
      const Value& root = graph_.root(input);
      is_narrowed[i] = twins_.contains(root.root) && root.source == Value::Source::kComputed &&
                       !graph_.IsWeight(input) && graph_.values[input].spec.dtype == kWide;
      if (is_narrowed[i]) input = ViewOf(twins_[root.root], input);
    }
    Program& program = node.loop().program;
    std::vector<Instruction> code;
    std::vector<int32_t> renamed;
    for (Instruction instruction : program.code) {
      for (int32_t& operand : instruction.operands()) operand = renamed[operand];
      code.push_back(instruction);
      if (instruction.reads_input() && is_narrowed[instruction.immediate]) {
        code.back().dtype = half_;
        code.push_back({Primitive::kCast, kWide, {static_cast<int32_t>(code.size()) - 1, -1, -1}});
      }
      renamed.push_back(static_cast<int32_t>(code.size()) - 1);
    }
    for (int32_t& result : program.results) result = renamed[result];
    program.code = std::move(code);
  }

  Graph& graph_;
  const Uses uses_;
  const DType half_;
  const std::vector<Node> old_;
  std::vector<Node> nodes_;
  std::unordered_map<ValueId, ValueId> twins_;  // By root.
};

}  // namespace

void LowerPrecision(const CheckedNet& net, Graph& graph) {
  const Precision precision = net.options().precision;
  if (precision != Precision::kFp16 && precision != Precision::kBf16) return;
  Narrower(graph, precision == Precision::kFp16 ? DType::kFloat16 : DType::kBFloat16).Run();
  RemoveDeadNodes(graph);
}

}  // namespace doppio
