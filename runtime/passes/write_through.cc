#include "doppio/runtime/passes/passes.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

// The strides with which a kernel would write its output as this copy of it lies, if it can.
std::optional<Strides> LayoutOfCopy(const Uses& uses, const Node& copy) {
  const Graph& graph = uses.graph();
  const Value& source = graph.root(copy.inputs[0]);
  const Value& target = graph.values[copy.outputs[0]];
  if (uses.producer(source.root) < 0 || uses.count(source.root) != 1) return {};
  const Node& kernel = graph.nodes[uses.producer(source.root)];
  if (!kernel.is<KernelWork>() || kernel.outputs.size() != 1 ||
      source.spec.dtype != target.spec.dtype || source.spec.size() != target.spec.size()) {
    return {};
  }
  const auto steps = [&](ValueId id, const AxisMap& map) {
    return StepsInDomain(graph.values[id].strides, map, copy.loop().domain.size());
  };
  const Walk reading = {copy.loop().domain, steps(copy.inputs[0], copy.loop().inputs[0])};
  if (!reading.Covers(source)) return {};
  std::optional<Strides> strides = Translate(steps(copy.outputs[0], copy.loop().outputs[0]),
                                             reading, {source.spec.shape, source.strides});
  const bool is_new = strides && !IsContiguous(source.spec.shape, *strides);
  return is_new && AcceptsLayout(kernel, true, 0, source.spec, *strides) ? strides : std::nullopt;
}

}  // namespace

void WriteThroughTransposes(Graph& graph) {
  const Uses uses(graph);
  std::vector<std::optional<Strides>> layouts;
  layouts.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes)
    layouts.push_back(IsCopy(node) ? LayoutOfCopy(uses, node) : std::nullopt);
  RemoveNodesIf(graph, [&, next = layouts.begin()](const Node& copy) mutable -> const char* {
    const std::optional<Strides>& strides = *next++;
    if (!strides) return nullptr;
    const ValueId source = graph.root_id(copy.inputs[0]);
    graph.values[source].strides = *strides;
    graph.Alias(copy.outputs[0], source);
    return "the kernel before it writes in this order";
  });
  graph.ResolveAll();
}

}  // namespace doppio
