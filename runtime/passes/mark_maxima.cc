// A maximum's gradient compares each input with its windows' results. If the forward kernel notes
// which taps were equal, the input, often the largest tensor of a net, need not be kept.

#include <utility>

#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

constexpr int64_t kMostMarks = 16;

bool IsOnGpu(const Node& node, std::string_view type) {
  return node.kernel != nullptr && !node.device.is_cpu() && node.kernel->def->type == type;
}

bool IsGradientOf(const Graph& graph, const Node& gradient, const Node& pool) {
  if (!IsOnGpu(pool, "_Pool") || pool.outputs.size() > 1) return false;
  const Arguments& arguments = pool.kernel->def->arguments;
  return arguments == gradient.kernel->def->arguments && !arguments.at("average").as<bool>() &&
         NumElements(arguments.at("kernels").as<Ints>()) <= kMostMarks &&
         graph.SameElements(pool.inputs[0], gradient.inputs[0]) &&
         graph.SameElements(pool.outputs[0], gradient.inputs[1]);
}

void PassMarks(const CheckedNet& net, Graph& graph, Node& pool, Node& gradient) {
  const TensorSpec x = graph.values[pool.inputs[0]].spec;
  const TensorSpec marks = {DType::kUInt16, graph.values[pool.outputs[0]].spec.shape};
  Operator def = *pool.kernel->def;
  def.outputs.emplace_back();
  pool.kernel = MakeOperator(net, pool.kernel->index, std::move(def), pool.device);
  pool.outputs.push_back(
      graph.AddRoot({.spec = marks, .device = pool.device, .op = pool.kernel->index}));
  gradient.inputs[0] = graph.AddView(gradient.inputs[2], x, Strides(x.rank(), 0), 0);
  gradient.inputs[1] = pool.outputs[1];
}

}  // namespace

void MarkMaxima(const CheckedNet& net, Graph& graph) {
  std::vector<int> producer(graph.values.size(), -1);
  std::vector<int> last_use(graph.values.size(), -1);
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    for (const ValueId input : graph.nodes[n].inputs) last_use[graph.root_id(input)] = n;
    for (const ValueId output : graph.nodes[n].outputs) producer[output] = n;
  }
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& gradient = graph.nodes[n];
    // If the input stays all the same, marks would only add memory.
    if (!IsOnGpu(gradient, "_PoolGradient") || last_use[graph.root_id(gradient.inputs[0])] != n)
      continue;
    const int pool = producer[graph.root_id(gradient.inputs[1])];
    if (pool >= 0 && IsGradientOf(graph, gradient, graph.nodes[pool]))
      PassMarks(net, graph, graph.nodes[pool], gradient);
  }
}

}  // namespace doppio
