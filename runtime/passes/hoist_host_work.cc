
#include <algorithm>
#include <iterator>
#include <utility>

#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/graph/operator_context.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {

void HoistHostWork(Graph& graph) {
  std::vector<bool> is_late(graph.values.size());
  const auto may_come_early = [&](ValueId id) {
    return !is_late[graph.root_id(id)] && graph.values[id].spec.size() <= kMaxKnownElements;
  };
  std::vector<Node> early;
  std::vector<Node> late;
  for (Node& node : graph.nodes) {
    // An upload counts as the host's work.
    const Device device = node.is<Transfer>() ? graph.values[node.inputs[0]].device : node.device;
    const bool is_early = !AbilitiesOf(device).is_queued && !node.left_alone &&
                          std::ranges::all_of(node.inputs, may_come_early) &&
                          std::ranges::all_of(node.outputs, may_come_early);
    for (const ValueId output : node.outputs) is_late[graph.root_id(output)] = !is_early;
    (is_early ? early : late).push_back(std::move(node));
  }
  std::ranges::move(late, std::back_inserter(early));
  graph.nodes = std::move(early);
}

}  // namespace doppio
