#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// Writes the members' programs one after the other, so that each element sees the same
// instructions as it did unfused.
class Joiner {
 public:
  Joiner(const Graph& graph, const FusionGroup& group) : graph_(graph), group_(group) {}

  Node Join() && {
    fused_.device = graph_.nodes[group_.members[0].node].device;
    fused_.loop().domain = group_.domain;
    std::vector<const FusionGroup::Member*> reductions;
    for (const FusionGroup::Member& member : group_.members) {
      Inline(member);
      if (graph_.nodes[member.node].loop().reduction == Reduction::kNone) {
        Store(member);
      } else {
        reductions.push_back(&member);
      }
    }
    for (const FusionGroup::Member* reduction : reductions) {
      Store(*reduction);
      fused_.loop().reduction = graph_.nodes[reduction->node].loop().reduction;
    }
    std::vector<int>& operators = fused_.operators;
    std::ranges::sort(operators);
    operators.erase(std::unique(operators.begin(), operators.end()), operators.end());
    PruneNode(fused_);
    return std::move(fused_);
  }

 private:
  void Inline(const FusionGroup::Member& member) {
    const Node& node = graph_.nodes[member.node];
    std::vector<Instruction>& code = fused_.loop().program.code;
    std::vector<int32_t> renamed;
    for (Instruction instruction : node.loop().program.code) {
      for (int32_t& arg : instruction.args) {
        if (arg >= 0) arg = renamed[arg];
      }
      if (instruction.primitive == Primitive::kLoad) {
        const ValueId input = node.inputs[instruction.immediate];
        if (const auto inside = computed_.find(input); inside != computed_.end()) {
          renamed.push_back(inside->second);
          continue;
        }
        instruction.immediate =
            AddInput(input, Compose(node.loop().inputs[instruction.immediate], member.map));
      } else if (instruction.primitive == Primitive::kIndex ||
                 instruction.primitive == Primitive::kMask) {
        const auto& [base, steps] = node.loop().affines[instruction.immediate];
        instruction.immediate =
            AddAffine({base, StepsInDomain(steps, member.map, group_.domain.size())});
      }
      renamed.push_back(static_cast<int32_t>(code.size()));
      code.push_back(instruction);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      computed_[node.outputs[i]] = renamed[node.loop().program.results[i]];
    }
    fused_.operators.insert(fused_.operators.end(), node.operators.begin(), node.operators.end());
    fused_.left_alone |= node.left_alone;
  }

  void Store(const FusionGroup::Member& member) {
    const Node& node = graph_.nodes[member.node];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (std::ranges::count(member.stored, node.outputs[i]) == 0) continue;
      fused_.outputs.push_back(node.outputs[i]);
      fused_.loop().outputs.push_back(Compose(node.loop().outputs[i], member.map));
      fused_.loop().program.results.push_back(computed_.at(node.outputs[i]));
    }
  }

  size_t AddInput(ValueId value, AxisMap map) {
    for (size_t i = 0; i < fused_.inputs.size(); ++i) {
      if (graph_.SameElements(fused_.inputs[i], value) && fused_.loop().inputs[i] == map) return i;
    }
    fused_.inputs.push_back(value);
    fused_.loop().inputs.push_back(std::move(map));
    return fused_.inputs.size() - 1;
  }

  size_t AddAffine(const Affine& affine) {
    std::vector<Affine>& affines = fused_.loop().affines;
    const size_t index = std::ranges::find(affines, affine) - affines.begin();
    if (index == affines.size()) affines.push_back(affine);
    return index;
  }

  const Graph& graph_;
  const FusionGroup& group_;
  Node fused_;
  std::unordered_map<ValueId, int32_t> computed_;
};

}  // namespace

void Fuse(Graph& graph) {
  std::vector<Node> nodes;
  for (const FusionGroup& group : ChooseGroups(graph)) {
    Node& first = graph.nodes[group.members[0].node];
    nodes.push_back(group.members.size() > 1 ? Joiner(graph, group).Join() : std::move(first));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
