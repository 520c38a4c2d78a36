// Joins loops across the reductions between them, where all work on the same rows.

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// It keeps the pass linear, and values from living much longer.
constexpr int kMostNodesPassed = 24;

// A reduction, and the later loops that have joined it.
class RowGroup {
 public:
  RowGroup(const Graph& graph, int first) : graph_(graph), row_(graph.nodes[first].loop().row) {
    group_.domain = graph.nodes[first].loop().domain;
    all_ = AxesOf(IdentityMap(group_.domain));
    Add(first, IdentityMap(group_.domain));
  }

  FusionGroup& group() { return group_; }
  bool Writes(ValueId root) const { return written_.contains(root); }

  bool TryToAdd(int n) {
    const Node& node = graph_.nodes[n];
    if (!node.is<Loop>() || node.device != graph_.nodes[group_.members[0].node].device ||
        NumElements(node.loop().domain) == 0)
      return false;
    std::optional<AxisMap> map = Align(node);
    if (!map || (node.reduces() && Compose(node.loop().row, *map) != row_)) return false;
    if (length_ + node.code().size() > 2 * kMaxInstructions ||
        reductions_ + (node.reduces() ? 1 : 0) > kMaxReductions ||
        operands_.size() + node.inputs.size() + node.outputs.size() > kMaxFusedOperands) {
      return false;
    }
    Add(n, *std::move(map));
    return true;
  }

 private:
  void Add(int n, AxisMap map) {
    const Node& node = graph_.nodes[n];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      AxisMap in_group = Compose(node.loop().inputs[i], map);
      if (AxesOf(in_group) == all_ && !IsIndexed(in_group) && !Writes(node.inputs[i]))
        read_whole_.emplace_back(node.inputs[i], std::move(in_group));
      operands_.insert(node.inputs[i]);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      written_[node.outputs[i]] = Compose(node.loop().outputs[i], map);
      operands_.insert(node.outputs[i]);
    }
    length_ += node.code().size();
    reductions_ += node.reduces() ? 1 : 0;
    group_.members.push_back({n, std::move(map)});
  }

  // Pairs more axes of a node's domain with the group's, from two maps of one tensor.
  static bool Pair(const AxisMap& in_node, const AxisMap& in_group, AxisMap& map) {
    for (size_t d = 0; d < in_node.size(); ++d) {
      if (in_node[d] < kNoAxis) return false;
      if (in_node[d] == kNoAxis) continue;
      if (map[in_node[d]] != kNoAxis && map[in_node[d]] != in_group[d]) return false;
      map[in_node[d]] = in_group[d];
    }
    return true;
  }

  // The map of the node's domain, if it shares data with the group and has a point for each of
  // its rows or for each of its elements.
  std::optional<AxisMap> Align(const Node& node) const {
    const Loop& loop = node.loop();
    AxisMap map(loop.domain.size(), kNoAxis);
    bool shares = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto found = written_.find(graph_.root_id(node.inputs[i]));
      if (found == written_.end()) continue;
      if (found->first != node.inputs[i] || !Pair(loop.inputs[i], found->second, map))
        return std::nullopt;
      shares = true;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      for (const auto& [value, in_group] : read_whole_) {
        if (AxisMap more = map;
            graph_.SameElements(value, node.inputs[i]) && Pair(loop.inputs[i], in_group, more)) {
          map = std::move(more);
          shares |= node.reduces();
        }
      }
    }
    // The axes that are left must be the row's, in order.
    for (size_t axis = 0; axis < map.size(); ++axis) {
      if (map[axis] != kNoAxis || loop.domain[axis] == 1) continue;
      const AxisSet free = row_ & ~AxesOf(map);
      if (free == 0 || group_.domain[std::countr_zero(free)] != loop.domain[axis])
        return std::nullopt;
      map[axis] = std::countr_zero(free);
    }
    const AxisSet axes = AxesOf(map);
    const bool is_one_to_one =
        std::popcount(axes) == std::popcount(AxesOf(IdentityMap(loop.domain)));
    return shares && is_one_to_one && (axes == all_ || axes == (all_ & ~row_)) ? std::optional(map)
                                                                               : std::nullopt;
  }

  const Graph& graph_;
  const AxisSet row_;
  AxisSet all_;
  FusionGroup group_;
  std::unordered_map<ValueId, AxisMap> written_;
  std::vector<std::pair<ValueId, AxisMap>> read_whole_;
  std::set<ValueId> operands_;
  size_t length_ = 0;
  size_t reductions_ = 0;
};

class RowFuser {
 public:
  explicit RowFuser(Graph& graph)
      : graph_(graph), counts_(Uses(graph).Counts()), is_state_(graph.values.size()) {
    for (const Graph::Output& output : graph.outputs)
      is_state_[graph.root_id(output.value)] = output.replaces_state;
  }

  void Run() {
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      if (node.reduces() && NumElements(node.loop().domain) > 0 && !WritesState(node)) Grow(n);
    }
    std::erase_if(graph_.nodes,
                  [](const Node& node) { return node.is<Loop>() && node.code().empty(); });
  }

 private:
  // An update is best made in place, which only the last phase can.
  bool WritesState(const Node& node) const {
    return std::ranges::any_of(node.outputs, [&](ValueId id) { return is_state_[id]; });
  }

  // Puts the group between the nodes that it passed: after those that do not depend on it, and
  // before those that do.
  void Grow(int first) {
    if (is_joined_.contains(graph_.nodes[first].outputs[0])) return;
    RowGroup rows(graph_, first);
    std::vector<int> before;
    std::vector<int> after;
    std::unordered_set<ValueId> late;
    for (int n = first + 1;
         n < std::ssize(graph_.nodes) && std::ssize(before) + std::ssize(after) < kMostNodesPassed;
         ++n) {
      const Node& node = graph_.nodes[n];
      if (node.is<Loop>() && node.code().empty()) continue;
      if (node.left_alone && !node.is<Loop>()) break;
      const auto reads = [&](const auto& is_one) {
        return std::ranges::any_of(node.inputs,
                                   [&](ValueId id) { return is_one(graph_.root_id(id)); });
      };
      const bool is_late = reads([&](ValueId root) { return late.contains(root); });
      const bool is_free =
          !node.outputs.empty() && !is_joined_.contains(node.outputs[0]) && !WritesState(node);
      if (!is_late && is_free && rows.TryToAdd(n)) continue;
      const bool follows = is_late || reads([&](ValueId root) { return rows.Writes(root); });
      (follows ? after : before).push_back(n);
      if (follows) late.insert(node.outputs.begin(), node.outputs.end());
    }
    FusionGroup& group = rows.group();
    if (group.members.size() == 1) return;

    const int last = group.members.back().node;
    std::vector<Node> nodes;
    const auto keep = [&](const std::vector<int>& numbers) {
      for (const int n : numbers) {
        if (n < last) nodes.push_back(std::move(graph_.nodes[n]));
      }
    };
    Node joined = JoinAndRecount(group);
    is_joined_.insert(joined.outputs[0]);
    keep(before);
    nodes.push_back(std::move(joined));
    keep(after);
    // Empty loops hold the places that are over.
    nodes.insert(nodes.begin(), last + 1 - first - nodes.size(), Node());
    std::ranges::move(nodes, graph_.nodes.begin() + first);
  }

  Node JoinAndRecount(FusionGroup& group) {
    for (const FusionGroup::Member& member : group.members) {
      for (const ValueId input : graph_.nodes[member.node].inputs) --counts_[graph_.root_id(input)];
    }
    for (FusionGroup::Member& member : group.members) {
      const Node& node = graph_.nodes[member.node];
      const bool is_last = &member == &group.members.back();
      std::ranges::copy_if(node.outputs, std::back_inserter(member.stored),
                           [&](ValueId id) { return counts_[id] > 0 || is_last; });
    }
    Node joined = Join(graph_, group);
    for (const ValueId input : joined.inputs) ++counts_[graph_.root_id(input)];
    return joined;
  }

  Graph& graph_;
  std::vector<int> counts_;  // Of each root's uses, as they change.
  std::vector<bool> is_state_;
  std::unordered_set<ValueId> is_joined_;  // The first outputs of the nodes that it has made.
};

}  // namespace

void FuseRows(Graph& graph) {
  if (std::ranges::any_of(graph.nodes, &Node::reduces)) RowFuser(graph).Run();
}

}  // namespace doppio
