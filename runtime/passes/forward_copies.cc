#include "doppio/runtime/passes/passes.h"

#include "doppio/runtime/graph/uses.h"

namespace doppio {
namespace {

bool IsPlainCopy(const Graph& graph, const Node& node) {
  if (!IsCopy(node)) return false;
  const Loop& loop = node.loop();
  const auto steps = [&](ValueId value, const AxisMap& map) {
    return StepsInDomain(graph.values[value].strides, map, loop.domain.size());
  };
  return steps(node.inputs[0], loop.inputs[0]) == steps(node.outputs[0], loop.outputs[0]);
}

}  // namespace

void ForwardCopies(Graph& graph) {
  // An output needs memory of its own in any case, and its copy may fuse.
  const Uses uses(graph);

  RemoveNodesIf(graph, [&](const Node& node) -> const char* {
    if (!IsPlainCopy(graph, node) || uses.is_output(node.outputs[0])) return nullptr;
    graph.Resolve(node.inputs[0]);
    graph.Alias(node.outputs[0], node.inputs[0]);
    return "its readers use its input";
  });
  graph.ResolveAll();
}

}  // namespace doppio
