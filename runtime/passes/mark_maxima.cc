// A maximum's gradient compares each input with its windows' results. If the forward kernel notes
// which taps were equal, the input, often the largest tensor of a net, need not be kept.

#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

bool IsGradientOf(const Graph& graph, const Node& gradient, const Node& pool) {
  if (!pool.runs("_Pool") || pool.outputs.size() > 1) return false;
  Arguments arguments = gradient.kernel()->def->arguments;
  arguments.erase("share_ties");
  return arguments == pool.kernel()->def->arguments && !arguments.at("average").as<bool>() &&
         NumElements(arguments.at("kernels").as<Ints>()) <=
             AbilitiesOf(pool.device).most_pooling_marks &&
         graph.SameElements(pool.inputs[0], gradient.inputs[0]) &&
         graph.SameElements(pool.outputs[0], gradient.inputs[1]);
}

void PassMarks(const CheckedNet& net, Graph& graph, Node& pool, Node& gradient) {
  const TensorSpec x = graph.values[pool.inputs[0]].spec;
  const TensorSpec marks = {DType::kUInt16, graph.values[pool.outputs[0]].spec.shape};
  pool.outputs.push_back(
      graph.AddRoot({.spec = marks, .device = pool.device, .op = pool.kernel()->index}));
  Redefine(net, pool);
  gradient.inputs[0] = graph.AddView(gradient.inputs[2], x, Strides(x.rank(), 0), 0);
  gradient.inputs[1] = pool.outputs[1];
}

}  // namespace

void MarkMaxima(const CheckedNet& net, Graph& graph) {
  const Uses uses(graph);
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& gradient = graph.nodes[n];
    if (!gradient.runs("_PoolGradient")) continue;
    // If the input stays all the same, marks only add memory, unless they serve to count ties.
    if (uses.last_reader(graph.root_id(gradient.inputs[0])) != n &&
        !gradient.kernel()->def->ArgumentOr<bool>("share_ties"))
      continue;
    const int pool = uses.producer(graph.root_id(gradient.inputs[1]));
    if (pool >= 0 && IsGradientOf(graph, gradient, graph.nodes[pool]))
      PassMarks(net, graph, graph.nodes[pool], gradient);
  }
}

}  // namespace doppio
