#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

bool IsPlainCopy(const Graph& graph, const Node& node) {
  const Loop& loop = node.loop;
  if (node.kind != Node::Kind::kLoop || node.left_alone || node.is_derived ||
      loop.reduction != Reduction::kNone || loop.program.code.size() != 1 ||
      node.inputs.size() != 1 || node.outputs.size() != 1) {
    return false;
  }
  const auto steps = [&](ValueId value, const AxisMap& map) {
    return StepsInDomain(graph.values[value].strides, map, loop.domain.size());
  };
  return steps(node.inputs[0], loop.inputs[0]) == steps(node.outputs[0], loop.outputs[0]);
}

}  // namespace

void ForwardCopies(Graph& graph) {
  // An output needs memory of its own in any case, and its copy may fuse.
  std::vector<bool> is_output(graph.values.size());
  for (const Graph::Output& output : graph.outputs) is_output[graph.root_id(output.value)] = true;

  RemoveNodesIf(graph, [&](const Node& node) -> const char* {
    if (!IsPlainCopy(graph, node) || is_output[node.outputs[0]]) return nullptr;
    graph.Resolve(node.inputs[0]);
    graph.Alias(node.outputs[0], node.inputs[0]);
    return "its readers use its input";
  });
  graph.ResolveAll();
}

}  // namespace doppio
