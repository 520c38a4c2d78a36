// When a net's state is written.

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// Puts each node after the one whose number is its place. One that stays has its own number.
void Reorder(Graph& graph, const std::vector<int>& places) {
  if (std::ranges::is_sorted(places)) return;
  std::vector<int> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int n) { return std::pair(places[n], places[n] != n); });
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const int n : order) nodes.push_back(std::move(graph.nodes[n]));
  graph.nodes = std::move(nodes);
}

std::vector<int> OwnPlaces(const Graph& graph) {
  std::vector<int> places(graph.nodes.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

// For each root that becomes a blob, the old value of that blob if a node reads it; else -1.
std::vector<ValueId> ReplacedValues(const Graph& graph, const Uses& uses) {
  std::map<std::pair<BlobId, Device>, ValueId> feeds;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const Value& root = graph.values[id];
    if (root.source == Value::Source::kBlob && !uses.reads(id).empty())
      feeds[{root.blob, root.device}] = id;
  }
  std::vector<ValueId> replaced(graph.values.size(), -1);
  for (const Graph::Output& output : graph.outputs) {
    const auto old = feeds.find({output.blob, graph.values[output.value].device});
    if (old != feeds.end()) replaced[graph.root_id(output.value)] = old->second;
  }
  return replaced;
}

// The updates, and the scalars that they wait for, such as a learning rate.
std::vector<bool> FindUpdates(const Uses& uses, const std::vector<ValueId>& replaced) {
  const Graph& graph = uses.graph();
  std::vector<bool> is_update(graph.nodes.size());
  const auto serves_update = [&](ValueId id) {
    if (uses.reads(id).empty()) return replaced[id] >= 0;
    return graph.values[id].spec.size() == 1 &&
           std::ranges::any_of(uses.reads(id),
                               [&](Uses::Read read) { return is_update[read.node]; });
  };
  for (size_t n = is_update.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    is_update[n] = !node.is<Transfer>() && !node.left_alone && !node.outputs.empty() &&
                   std::ranges::all_of(node.outputs, serves_update);
  }
  return is_update;
}

}  // namespace

// A net updates its parameters after the whole backward pass. Run as soon as its gradient is there,
// an update finds that in the cache, and frees its memory while the activations still need theirs.
void AdvanceUpdates(Graph& graph) {
  const Uses uses(graph);
  const std::vector<ValueId> replaced = ReplacedValues(graph, uses);
  const std::vector<bool> is_update = FindUpdates(uses, replaced);
  std::vector<int> places = OwnPlaces(graph);
  for (int n = 0; n < std::ssize(places); ++n) {
    if (!is_update[n]) continue;
    int place = -1;
    const auto follow = [&](int other) {
      if (other >= 0 && other != n) place = std::max(place, places[other]);
    };
    for (const ValueId input : graph.nodes[n].inputs) follow(uses.producer(graph.root_id(input)));
    // It can only write over a blob once the others have read that.
    for (const ValueId output : graph.nodes[n].outputs) {
      if (replaced[output] < 0) continue;
      for (const Uses::Read read : uses.reads(replaced[output])) follow(read.node);
    }
    places[n] = std::min(place, n);
  }
  Reorder(graph, places);
}

void DelayUpdatesPastChecks(Graph& graph) {
  if (std::ranges::none_of(graph.outputs, &Graph::Output::replaces_state)) return;
  const int last_check = LastNodeThatMayFail(graph);
  // A check cannot move, nor an effect, nor what those need.
  std::vector<bool> is_needed(graph.values.size());
  std::vector<bool> stays(graph.nodes.size());
  const auto has_root_in = [&](const std::vector<ValueId>& ids, const std::vector<bool>& roots) {
    return std::ranges::any_of(ids, [&](ValueId id) { return roots[graph.root_id(id)]; });
  };
  for (int n = last_check; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    stays[n] = node.may_fail() || (node.is<KernelWork>() && node.left_alone) ||
               has_root_in(node.outputs, is_needed);
    if (!stays[n]) continue;
    for (const ValueId input : node.inputs) is_needed[graph.root_id(input)] = true;
  }
  std::vector<bool> is_state(graph.values.size());
  for (const Graph::Output& output : graph.outputs)
    is_state[graph.root_id(output.value)] = output.replaces_state;
  std::vector<bool> is_late(graph.values.size());
  std::vector<int> places = OwnPlaces(graph);
  for (int n = 0; n < last_check; ++n) {
    const Node& node = graph.nodes[n];
    if (stays[n] || !(has_root_in(node.outputs, is_state) || has_root_in(node.inputs, is_late)))
      continue;
    places[n] = last_check;
    for (const ValueId output : node.outputs) is_late[graph.root_id(output)] = true;
  }
  Reorder(graph, places);
}

int LastNodeThatMayFail(const Graph& graph) {
  auto n = static_cast<int>(graph.nodes.size()) - 1;
  while (n >= 0 && !graph.nodes[n].may_fail()) --n;
  return n;
}

}  // namespace doppio
