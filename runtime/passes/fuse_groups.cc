// Groups grow backwards from their last node. A node joins the earliest group that reads it, so
// that every other reader runs later and no cycle can form.

#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/graph/uses.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

namespace doppio {
namespace {

size_t Length(const Node& node) {
  return std::ranges::count_if(node.code(), [](const Instruction& instruction) {
    return instruction.primitive != Primitive::kLoad;
  });
}

class Chooser {
 public:
  explicit Chooser(Graph& graph)
      : graph_(graph),
        uses_(graph),
        group_of_(graph.nodes.size(), -1),
        maps_(graph.nodes.size()),
        groups_(graph.nodes.size()) {}

  std::vector<FusionGroup> Choose() && {
    for (int n = static_cast<int>(graph_.nodes.size()); n-- > 0;) Place(n);
    std::vector<FusionGroup> chosen;
    for (int g = 0; g < std::ssize(groups_); ++g) {
      if (groups_[g].nodes.empty()) continue;
      FusionGroup& group = chosen.emplace_back(FusionGroup{groups_[g].domain});
      std::ranges::sort(groups_[g].nodes);
      for (const int n : groups_[g].nodes) group.members.push_back({n, maps_[n], Stored(n, g)});
    }
    return chosen;
  }

 private:
  using Use = Uses::Read;
  // Its number is its place among the others: that of one of its nodes.
  struct Group {
    Shape domain;
    std::vector<int> nodes;
    std::set<ValueId> operands;
    size_t length = 0;
    double recomputed = 0;
    bool reduces = false;
  };

  const Node& node(int n) const { return graph_.nodes[n]; }
  bool IsLoop(int n) const { return node(n).is<Loop>(); }
  bool Reduces(int n) const { return node(n).reduces(); }

  std::vector<Use> UsesOf(int n) const {
    std::vector<Use> uses;
    for (const ValueId output : node(n).outputs) {
      uses.insert(uses.end(), uses_.reads(output).begin(), uses_.reads(output).end());
    }
    return uses;
  }

  std::vector<ValueId> Stored(int n, int g) const {
    std::vector<ValueId> stored = node(n).outputs;
    std::erase_if(stored, [&](ValueId value) {
      return !uses_.is_output(value) && !uses_.reads(value).empty() &&
             std::ranges::all_of(uses_.reads(value),
                                 [&](Use use) { return group_of_[use.node] == g; });
    });
    return stored;
  }

  // How the use reads a loop's output, in the domain of the user's group; nothing for a view.
  std::optional<AxisMap> MapOf(Use use) const {
    const Node& user = node(use.node);
    const ValueId input = user.inputs[use.input];
    if (!IsLoop(use.node) || graph_.root_id(input) != input ||
        IsIndexed(user.loop().inputs[use.input]))
      return std::nullopt;
    return Compose(user.loop().inputs[use.input], maps_[use.node]);
  }

  void Place(int n) {
    const std::vector<Use> uses = UsesOf(n);
    if (IsLoop(n) && !uses.empty()) {
      if (!Reduces(n)) MergeReaders(n, uses);
      const Use first =
          *std::ranges::min_element(uses, {}, [&](Use u) { return group_of_[u.node]; });
      const char* obstacle = TryToJoin(n, group_of_[first.node], uses);
      NoteReadersLeftOut(n, uses, obstacle);
      if (obstacle == nullptr) return;
    }
    if (IsLoop(n)) groups_[n].domain = node(n).loop().domain;
    Add(n, n, IdentityMap(groups_[n].domain));
  }

  void NoteReadersLeftOut(int n, const std::vector<Use>& uses, const char* obstacle) {
    for (const Use use : uses) {
      const Node& user = node(use.node);
      if (group_of_[use.node] == group_of_[n] || node(n).operators.empty() ||
          user.operators.empty() || user.is<Concatenation>() ||
          user.operators == node(n).operators) {
        continue;
      }
      const char* text = !IsLoop(use.node)     ? "the reader is not an expression"
                         : obstacle != nullptr ? obstacle
                                               : "it joined an earlier reader's group";
      graph_.notes.push_back(
          {Graph::Note::Topic::kNotFused, node(n).operators[0], text, user.operators[0]});
    }
  }

  // Returns what stands in the way, or null once the node has joined.
  const char* TryToJoin(int n, int g, const std::vector<Use>& uses) {
    const Loop& loop = node(n).loop();
    Group& group = groups_[g];
    if (Reduces(n)) return "the reader has other rows than the reduction";
    if (!IsLoop(group.nodes[0])) return "an earlier reader needs it in memory";
    if (NumElements(loop.domain) == 0 || NumElements(group.domain) == 0) return "it is empty";

    std::optional<AxisMap> map;
    for (const Use use : uses) {
      if (group_of_[use.node] != g) continue;
      const std::optional<AxisMap> wanted = MapOf(use);
      if (!wanted) return "it is read through a slice, or by index";
      if (map && map != wanted) return "it is read in two different orders";
      map = wanted;
    }
    const size_t stores = Stored(n, g).size();
    if (group.length + Length(node(n)) > kMaxInstructions ||
        group.operands.size() + node(n).inputs.size() + stores > kMaxFusedOperands + 1) {
      return "the group is full";
    }
    if (const int64_t repeats = NumElements(group.domain) / NumElements(loop.domain); repeats > 1) {
      const double recomputed = Cost(loop.program) * static_cast<double>(repeats - 1);
      if (stores > 0) return "it is broadcast, and is also needed in memory";
      if (group.recomputed + recomputed > kStoreCost) {
        return "recomputing it under the broadcast costs more than storing it";
      }
      group.recomputed += recomputed;
    }
    Add(n, g, std::move(*map));
    return nullptr;
  }

  void Add(int n, int g, AxisMap map) {
    Group& group = groups_[g];
    group_of_[n] = g;
    maps_[n] = std::move(map);
    group.nodes.push_back(n);
    group.length += Length(node(n));
    group.reduces |= Reduces(n);
    for (const ValueId output : node(n).outputs) group.operands.erase(output);
    for (const ValueId stored : Stored(n, g)) group.operands.insert(stored);
    group.operands.insert(node(n).inputs.begin(), node(n).inputs.end());
  }

  // Merges groups that each read all of a node's elements once, so that it can join them all.
  void MergeReaders(int n, std::vector<Use> uses) {
    const int64_t size = NumElements(node(n).loop().domain);
    std::erase_if(uses, [&](Use use) {
      return !MapOf(use) || size == 0 || NumElements(groups_[group_of_[use.node]].domain) != size;
    });
    std::ranges::sort(uses, {}, [&](Use use) { return group_of_[use.node]; });
    for (size_t i = 1, anchor = 0; i < uses.size(); ++i) {
      if (!TryToMerge(uses[anchor], uses[i])) anchor = i;
    }
  }

  bool TryToMerge(Use a, Use b) {
    if (group_of_[a.node] == group_of_[b.node]) return true;
    if (group_of_[a.node] > group_of_[b.node]) std::swap(a, b);
    const int early = group_of_[a.node];
    const int late = group_of_[b.node];
    const Group& first = groups_[early];
    const Group& second = groups_[late];
    if (first.length + second.length > kMaxInstructions ||
        first.operands.size() + second.operands.size() > kMaxFusedOperands) {
      return false;
    }
    // Both read the same tensor whole, which pairs the axes of their domains.
    const AxisMap in_first = *MapOf(a);
    const AxisMap in_second = *MapOf(b);
    AxisMap pairing(second.domain.size(), kNoAxis);
    for (size_t d = 0; d < in_second.size(); ++d) {
      if (in_second[d] != kNoAxis) pairing[in_second[d]] = in_first[d];
    }
    if ((first.reduces && second.reduces) || !ReadsElementForElement(late, early, pairing))
      return false;
    const int place = CanMoveUp(late, early) ? early : CanMoveDown(early, late) ? late : -1;
    if (place < 0) return false;

    for (const int member : second.nodes) maps_[member] = Compose(maps_[member], pairing);
    Group merged = std::exchange(groups_[early], {});
    const Group absorbed = std::exchange(groups_[late], {});
    merged.nodes.insert(merged.nodes.end(), absorbed.nodes.begin(), absorbed.nodes.end());
    merged.operands.insert(absorbed.operands.begin(), absorbed.operands.end());
    merged.length += absorbed.length;
    merged.recomputed += absorbed.recomputed;
    merged.reduces |= absorbed.reduces;
    for (const int member : merged.nodes) group_of_[member] = place;
    groups_[place] = std::move(merged);
    return true;
  }

  // Whether `predicate(use, producer)` holds for each input of the group that a placed node writes.
  template <class Predicate>
  bool AllInputs(int g, Predicate predicate) const {
    for (const int n : groups_[g].nodes) {
      for (size_t i = 0; i < node(n).inputs.size(); ++i) {
        const int producer = uses_.producer(graph_.root_id(node(n).inputs[i]));
        if (producer >= 0 && group_of_[producer] >= 0 && !predicate(Use{n, i}, producer))
          return false;
      }
    }
    return true;
  }

  bool ReadsElementForElement(int late, int early, const AxisMap& pairing) const {
    return AllInputs(late, [&](Use use, int producer) {
      if (group_of_[producer] != early) return true;
      const std::optional<AxisMap> map = MapOf(use);
      return !Reduces(producer) && map && Compose(*map, pairing) == maps_[producer];
    });
  }

  bool CanMoveUp(int g, int place) const {
    return AllInputs(g, [&](Use, int producer) {
      return group_of_[producer] <= place || group_of_[producer] == g;
    });
  }

  bool CanMoveDown(int g, int place) const {
    constexpr size_t kMostUsesChecked = 64;  // Keeps the pass linear.
    for (const int n : groups_[g].nodes) {
      for (const ValueId output : node(n).outputs) {
        const auto allows = [&](Use u) {
          return group_of_[u.node] >= place || group_of_[u.node] == g;
        };
        if (uses_.reads(output).size() > kMostUsesChecked ||
            !std::ranges::all_of(uses_.reads(output), allows)) {
          return false;
        }
      }
    }
    return true;
  }

  Graph& graph_;
  const Uses uses_;
  std::vector<int> group_of_;
  std::vector<AxisMap> maps_;
  std::vector<Group> groups_;
};

}  // namespace

double Cost(const Program& program) {
  double cost = 0;
  for (const Instruction& instruction : program.code) {
    const Primitive primitive = instruction.primitive;
    if (primitive == Primitive::kLoad || primitive == Primitive::kConstant) continue;
    const bool is_division =
        primitive == Primitive::kDiv || primitive == Primitive::kSqrt || instruction.is_indexed();
    cost += primitive >= Primitive::kExp ? 16 : is_division ? 4 : 1;
  }
  return cost;
}

std::vector<FusionGroup> ChooseGroups(Graph& graph) { return Chooser(graph).Choose(); }

}  // namespace doppio
