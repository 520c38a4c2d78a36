// A net updates its parameters after the whole backward pass. Run as soon as its gradient is there,
// an update finds that in the cache, and frees its memory while the activations still need theirs.

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : graph_(graph),
        producer_(graph.values.size(), -1),
        readers_(graph.values.size()),
        replaced_(graph.values.size(), -1) {
    std::map<std::pair<BlobId, Device>, ValueId> feeds;
    for (int n = 0; n < std::ssize(graph.nodes); ++n) {
      for (const ValueId output : graph.nodes[n].outputs) producer_[graph.root_id(output)] = n;
      for (const ValueId input : graph.nodes[n].inputs) {
        const Value& root = graph.root(input);
        readers_[root.root].push_back(n);
        if (root.source == Value::Source::kBlob) feeds[{root.blob, root.device}] = root.root;
      }
    }
    for (const auto& [blob, value] : graph.outputs) {
      const auto old = feeds.find({blob, graph.values[value].device});
      if (old != feeds.end()) replaced_[graph.root_id(value)] = old->second;
    }
  }

  // For each node, the one that it is to follow. One that stays has its own number.
  std::vector<int> Places() const {
    const std::vector<bool> advances = ChooseNodes();
    std::vector<int> places(graph_.nodes.size());
    std::iota(places.begin(), places.end(), 0);
    for (int n = 0; n < std::ssize(places); ++n) {
      if (!advances[n]) continue;
      int place = -1;
      const auto follow = [&](int other) {
        if (other >= 0 && other != n) place = std::max(place, places[other]);
      };
      for (const ValueId input : graph_.nodes[n].inputs) follow(producer_[graph_.root_id(input)]);
      // It can only write over a blob once the others have read that.
      for (const ValueId output : graph_.nodes[n].outputs) {
        if (replaced_[output] >= 0) std::ranges::for_each(readers_[replaced_[output]], follow);
      }
      places[n] = std::min(place, n);
    }
    return places;
  }

 private:
  // The updates, and the scalars that they wait for, such as a learning rate.
  std::vector<bool> ChooseNodes() const {
    std::vector<bool> advances(graph_.nodes.size());
    const auto is_new_state = [&](ValueId id) {
      return replaced_[id] >= 0 && readers_[id].empty();
    };
    const auto is_awaited_scalar = [&](ValueId id) {
      return graph_.values[id].spec.size() == 1 &&
             std::ranges::any_of(readers_[id], [&](int reader) { return advances[reader]; });
    };
    for (size_t n = advances.size(); n-- > 0;) {
      const Node& node = graph_.nodes[n];
      advances[n] = node.kind != Node::Kind::kTransfer && !node.left_alone &&
                    !node.outputs.empty() && std::ranges::all_of(node.outputs, [&](ValueId id) {
                      return is_new_state(id) || is_awaited_scalar(id);
                    });
    }
    return advances;
  }

  const Graph& graph_;
  // By root.
  std::vector<int> producer_;
  std::vector<std::vector<int>> readers_;
  std::vector<ValueId> replaced_;  // The old value of the blob that it becomes.
};

}  // namespace

void AdvanceUpdates(Graph& graph) {
  const std::vector<int> places = Scheduler(graph).Places();
  if (std::ranges::is_sorted(places)) return;
  std::vector<int> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int n) { return places[n]; });
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const int n : order) nodes.push_back(std::move(graph.nodes[n]));
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
