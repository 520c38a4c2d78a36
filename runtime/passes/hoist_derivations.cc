#include <algorithm>
#include <set>
#include <utility>

#include "doppio/runtime/graph/fingerprint.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// `hoisted_as` has, for each root that a hoisted node writes, that node's place in `hoisted`.
Graph::Derivation Trace(const Graph& graph, ValueId value, const std::vector<Node>& hoisted,
                        const std::vector<int>& hoisted_as) {
  std::set<int> nodes;
  std::set<ValueId> blobs;
  for (std::vector<ValueId> open = {value}; !open.empty();) {
    const ValueId root = graph.root_id(open.back());
    open.pop_back();
    if (graph.values[root].source == Value::Source::kBlob) blobs.insert(root);
    if (hoisted_as[root] < 0 || !nodes.insert(hoisted_as[root]).second) continue;
    const std::vector<ValueId>& inputs = hoisted[hoisted_as[root]].inputs;
    open.insert(open.end(), inputs.begin(), inputs.end());
  }
  const auto recipe = std::make_shared<Graph>();
  for (const int node : nodes) recipe->nodes.push_back(hoisted[node]);
  recipe->outputs = {{.value = value}};
  recipe->TakeUsedValues(graph.values);
  for (const Node& node : recipe->nodes) {
    for (const ValueId id : node.outputs) recipe->values[id].source = Value::Source::kComputed;
  }
  const Fingerprint print = FingerprintOf(*recipe);
  const uint64_t key =
      Digest().Add(print.structure).AddAll(print.sizes).AddAll(print.constants).value();
  return {value, recipe, key, {blobs.begin(), blobs.end()}};
}

}  // namespace

void HoistDerivations(Graph& graph) {
  std::vector<int> hoisted_as(graph.values.size(), -1);
  const Uses uses(graph);
  const auto is_at_hand = [&](ValueId id) {
    const Value& root = graph.root(id);
    return graph.IsWeight(id) &&
           (root.source != Value::Source::kComputed || hoisted_as[root.root] >= 0);
  };

  std::vector<Node> hoisted;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const bool hoists =
        node.is_derived && !node.left_alone && std::ranges::all_of(node.inputs, is_at_hand) &&
        std::ranges::none_of(node.outputs, [&](ValueId id) { return uses.is_output(id); });
    if (hoists) {
      for (const ValueId id : node.outputs) hoisted_as[id] = static_cast<int>(hoisted.size());
    }
    (hoists ? hoisted : nodes).push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);

  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      Value& root = graph.values[graph.root_id(input)];
      if (hoisted_as[root.root] < 0 || root.source == Value::Source::kDerived) continue;
      root.source = Value::Source::kDerived;
      graph.derivations.push_back(Trace(graph, root.root, hoisted, hoisted_as));
    }
  }
}

}  // namespace doppio
