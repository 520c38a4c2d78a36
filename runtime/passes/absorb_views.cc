#include <optional>
#include <utility>

#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// The map of the root, for a view with the given map that walks each dimension of the root whole
// and otherwise only repeats it.
std::optional<AxisMap> MapOfRoot(const Value& view, const AxisMap& map, const Value& root) {
  if (view.offset != 0 || StorageOf(view.spec.dtype) != StorageOf(root.spec.dtype)) return {};
  AxisMap root_map(root.spec.rank(), kNoAxis);
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.spec.shape[d] == 1 || view.strides[d] == 0) continue;
    int match = 0;
    while (match < root.spec.rank() && (root.spec.shape[match] != view.spec.shape[d] ||
                                        root.strides[match] != view.strides[d])) {
      ++match;
    }
    if (match == root.spec.rank() || root_map[match] != kNoAxis) return {};
    root_map[match] = map[d];
  }
  for (int d = 0; d < root.spec.rank(); ++d) {
    if (root_map[d] == kNoAxis && root.spec.shape[d] != 1) return {};
  }
  return root_map;
}

}  // namespace

void AbsorbViews(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (size_t i = 0; node.is<Loop>() && i < node.inputs.size(); ++i) {
      const ValueId root = graph.root_id(node.inputs[i]);
      if (root == node.inputs[i]) continue;
      auto map = MapOfRoot(graph.values[node.inputs[i]], node.loop().inputs[i], graph.values[root]);
      if (!map) continue;
      node.inputs[i] = root;
      node.loop().inputs[i] = std::move(*map);
    }
  }
}

}  // namespace doppio
