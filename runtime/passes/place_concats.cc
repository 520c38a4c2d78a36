#include <algorithm>
#include <utility>

#include "doppio/runtime/passes/passes.h"

#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

class Placer {
 public:
  explicit Placer(Graph& graph)
      : graph_(graph), operands_(graph.values.size()), is_fixed_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        operands_[graph.root_id(node.inputs[i])].push_back({&node, false, i});
      }
      for (size_t i = 0; i < node.outputs.size(); ++i)
        operands_[node.outputs[i]].push_back({&node, true, i});
    }
    for (const Graph::Output& output : graph.outputs) is_fixed_[graph.root_id(output.value)] = true;
  }

  // Returns the copies that are left to do.
  std::vector<Node> Place(const Node& concat, bool in_place) {
    const ValueId whole = concat.outputs[0];
    const Strides strides = graph_.values[whole].strides;
    std::vector<Node> copies;
    int64_t begin = 0;
    const bool appends = graph_.values[whole].appends_to != kNoBlob;
    if (appends) begin = graph_.values[concat.inputs[0]].spec.shape[concat.axis()];
    for (const ValueId part : std::span(concat.inputs).subspan(appends ? 1 : 0)) {
      const TensorSpec spec = graph_.values[part].spec;
      const ValueId slice = graph_.AddView(whole, spec, strides, begin * strides[concat.axis()]);
      graph_.values[slice].blob = graph_.values[whole].blob;
      begin += spec.shape[concat.axis()];
      if (in_place && TryToMove(part, slice)) continue;
      copies.push_back({.device = concat.device,
                        .inputs = {part},
                        .outputs = {slice},
                        .operators = concat.operators,
                        .work = CopyLoop(spec.dtype, spec.shape)});
    }
    if (copies.size() < concat.inputs.size()) {
      graph_.notes.push_back({Graph::Note::Topic::kRewritten, concat.operators[0],
                              appends
                                  ? "it appends to the state in place"
                                  : "the producers of its parts write straight into its result"});
    }
    return copies;
  }

 private:
  struct Operand {
    const Node* node;
    bool is_output;
    size_t index;

    ValueId value() const { return (is_output ? node->outputs : node->inputs)[index]; }
  };

  // Makes the root of `part` lie in `slice`, if all that write and read it take the new strides.
  bool TryToMove(ValueId part, ValueId slice) {
    const Value root = graph_.root(part);
    const Value& target = graph_.values[slice];
    if (root.source != Value::Source::kComputed || is_fixed_[root.root] ||
        root.spec.size() != target.spec.size() || root.spec.size() == 0) {
      return false;
    }
    if (root.is_contiguous() && graph_.values[part].is_contiguous() && target.is_contiguous()) {
      MoveWhole(root.root, target);
      return true;
    }
    const auto walk_of = [&](const Value& view) -> std::optional<Walk> {
      const Walk walk = {view.spec.shape, view.strides};
      const bool is_whole = view.offset == 0 && SizeOf(view.spec.dtype) == SizeOf(root.spec.dtype);
      return is_whole && walk.Covers(root) ? std::optional(walk) : std::nullopt;
    };
    const std::optional<Walk> joined = walk_of(graph_.values[part]);
    if (!joined) return false;

    std::vector<std::pair<ValueId, Strides>> moves;
    for (const Operand& operand : operands_[root.root]) {
      const Value& view = graph_.values[operand.value()];
      const std::optional<Walk> walk = walk_of(view);
      std::optional<Strides> strides =
          walk ? Translate(target.strides, *joined, *walk) : std::nullopt;
      if (!strides ||
          !AcceptsLayout(*operand.node, operand.is_output, operand.index, view.spec, *strides))
        return false;
      moves.emplace_back(operand.value(), *std::move(strides));
    }
    for (auto& [id, strides] : moves) {
      graph_.values[id].strides = std::move(strides);
      graph_.values[id].root = target.root;
      graph_.values[id].offset = target.offset;
    }
    // It now holds a part, so no other concatenation may move it.
    is_fixed_[target.root] = true;
    return true;
  }

  // The elements keep their order, so any view of them stays right, in whatever shape.
  void MoveWhole(ValueId root, const Value& target) {
    for (const Operand& operand : operands_[root]) {
      Value& view = graph_.values[operand.value()];
      if (view.root != root) continue;  // Another operand was the same value.
      view.root = target.root;
      view.offset += target.offset;
    }
    is_fixed_[target.root] = true;
  }

  Graph& graph_;
  std::vector<std::vector<Operand>> operands_;  // By root.
  std::vector<bool> is_fixed_;
};

}  // namespace

void PlaceConcats(Graph& graph, bool in_place) {
  if (std::ranges::none_of(graph.nodes, &Node::is<Concatenation>)) return;
  // The last comes first, so that a concatenation of concatenations is laid out from the outside.
  Placer placer(graph);
  std::vector<std::vector<Node>> copies(graph.nodes.size());
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    if (graph.nodes[n].is<Concatenation>()) copies[n] = placer.Place(graph.nodes[n], in_place);
  }
  std::vector<Node> nodes;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    if (!graph.nodes[n].is<Concatenation>()) nodes.push_back(std::move(graph.nodes[n]));
    std::ranges::move(copies[n], std::back_inserter(nodes));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
