// Fusion puts an activation into the reduction that follows it. If the activation is stored in any
// case, the layer before it can do that, and the reduction then only reads.

#include <algorithm>

#include "doppio/operators/nn/epilogue.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// The part of a loop that gives its first output, if that is an activation of a layer's result.
std::optional<Node> ActivationOf(const Uses& uses, const Node& node) {
  const Graph& graph = uses.graph();
  if (!node.reduces() || node.left_alone || node.outputs.size() < 2 || node.may_fail() ||
      Phases(node.loop().program)[node.loop().program.results[0]] > 0 ||
      graph.values[node.outputs[0]].spec.size() != NumElements(node.loop().domain))
    return {};
  Node activation = node;
  Loop& loop = activation.loop();
  activation.outputs.resize(1);
  loop.outputs.resize(1);
  loop.program.results.resize(1);
  loop.row = 0;
  PruneNode(activation);
  if (activation.inputs.size() != 1 || !loop.affines.empty() || Cost(loop.program) <= kStoreCost)
    return {};
  const ValueId sums = graph.root_id(activation.inputs[0]);
  const int n = uses.count(sums) == 1 ? uses.producer(sums) : -1;
  const CheckedOperator* const layer = n >= 0 ? graph.nodes[n].kernel() : nullptr;
  if (layer == nullptr || layer->schema->FindArg(kEpilogue) == nullptr) return {};
  const int op = graph.values[node.outputs[0]].op;
  std::erase_if(activation.operators, [&](int other) { return op >= 0 && other > op; });
  return activation;
}

// The rest of the loop, which loads that output.
Node Remainder(Node node) {
  Loop& loop = node.loop();
  Instruction& result = loop.program.code[loop.program.results[0]];
  result = {.primitive = Primitive::kLoad, .dtype = result.dtype, .immediate = node.inputs.size()};
  node.inputs.push_back(node.outputs[0]);
  loop.inputs.push_back(loop.outputs[0]);
  node.outputs.erase(node.outputs.begin());
  loop.outputs.erase(loop.outputs.begin());
  loop.program.results.erase(loop.program.results.begin());
  PruneNode(node);
  return node;
}

}  // namespace

void SplitEpilogues(Graph& graph) {
  const Uses uses(graph);
  std::vector<Node> nodes;
  for (const Node& node : graph.nodes) {
    const std::optional<Node> activation = ActivationOf(uses, node);
    Node rest = activation ? Remainder(node) : node;
    if (!activation || std::ranges::count(rest.inputs, activation->inputs[0]) > 0) {
      nodes.push_back(node);
      continue;
    }
    if (activation->operators != rest.operators)
      rest.operators.erase(rest.operators.begin(),
                           rest.operators.begin() + std::ssize(activation->operators));
    nodes.push_back(*activation);
    nodes.push_back(std::move(rest));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
