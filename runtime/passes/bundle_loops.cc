// Starting a kernel takes longer than a small loop does, so neighbours share a launch.

#include <algorithm>
#include <utility>

#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

constexpr int64_t kLargestBundledLoop = 1 << 20;

class Bundler {
 public:
  explicit Bundler(Graph& graph) : graph_(graph), is_state_(graph.values.size()) {
    for (const Graph::Output& output : graph.outputs)
      is_state_[graph.root_id(output.value)] = output.replaces_state;
  }

  void Run() {
    std::vector<Node> nodes;
    nodes.reserve(graph_.nodes.size());
    bool is_open = false;
    for (Node& node : graph_.nodes) {
      const bool is_small = IsSmall(node);
      if (is_open && is_small && Takes(nodes.back(), node)) {
        Add(nodes.back(), node);
      } else {
        nodes.push_back(std::move(node));
        is_open = is_small;
      }
    }
    graph_.nodes = std::move(nodes);
  }

 private:
  // An update stays alone, since a bundle writes nothing in place.
  bool IsSmall(const Node& node) const {
    return AbilitiesOf(node.device).most_bundled > 1 && node.is<Loop>() && !node.reduces() &&
           NumElements(node.loop().domain) <= kLargestBundledLoop &&
           node.inputs.size() + node.outputs.size() <= kMaxFusedOperands &&
           std::ranges::none_of(node.outputs,
                                [&](ValueId id) { return is_state_[graph_.root_id(id)]; });
  }

  bool Takes(const Node& bundle, const Node& node) const {
    const auto root = [&](ValueId id) { return graph_.root_id(id); };
    return bundle.device == node.device &&
           bundle.loops().size() < AbilitiesOf(node.device).most_bundled &&
           std::ranges::find_first_of(node.inputs, bundle.outputs, {}, root, root) ==
               node.inputs.end();
  }

  static void Add(Node& bundle, Node& node) {
    if (bundle.is<Loop>()) {
      Bundle alone;
      alone.loops.push_back(std::move(bundle.loop()));
      bundle.work = std::move(alone);
    }
    std::get<Bundle>(bundle.work).loops.push_back(std::move(node.loop()));
    bundle.inputs.insert(bundle.inputs.end(), node.inputs.begin(), node.inputs.end());
    bundle.outputs.insert(bundle.outputs.end(), node.outputs.begin(), node.outputs.end());
    bundle.left_alone |= node.left_alone;
    for (const int op : node.operators) {
      if (std::ranges::count(bundle.operators, op) == 0) bundle.operators.push_back(op);
    }
    std::ranges::sort(bundle.operators);
  }

  Graph& graph_;
  std::vector<bool> is_state_;
};

}  // namespace

void BundleLoops(Graph& graph) { Bundler(graph).Run(); }

}  // namespace doppio
