#include <algorithm>

#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

void DropDeadOutputs(Node& node, const std::vector<bool>& needed) {
  const size_t before = node.outputs.size();
  for (auto i = std::ssize(node.outputs); i-- > 0;) {
    if (needed[node.outputs[i]]) continue;
    node.outputs.erase(node.outputs.begin() + i);
    node.loop().outputs.erase(node.loop().outputs.begin() + i);
    node.loop().program.results.erase(node.loop().program.results.begin() + i);
  }
  if (node.outputs.size() < before) PruneNode(node);
}

}  // namespace

void RemoveDeadNodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const Graph::Output& output : graph.outputs) needed[graph.root_id(output.value)] = true;
  const auto is_needed = [&](const Node& node) {
    return node.left_alone ||
           std::ranges::any_of(node.outputs, [&](ValueId v) { return needed[v]; });
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_needed(*node)) continue;
    if (node->is<Loop>() && !node->reduces() && !node->left_alone) {
      DropDeadOutputs(*node, needed);
    }
    for (const ValueId input : node->inputs) needed[graph.root_id(input)] = true;
  }
  RemoveNodesIf(graph, [&](const Node& node) {
    return is_needed(node) ? nullptr : "no output depends on it";
  });
}

}  // namespace doppio
