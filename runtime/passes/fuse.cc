#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/inline_input.h"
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
    for (const FusionGroup::Member& member : group_.members) {
      Inline(member);
      fused_.loop().row |= Compose(graph_.nodes[member.node].loop().row, member.map);
    }
    // What there is one of for each row comes last.
    for (const bool per_row : {false, true}) {
      for (const FusionGroup::Member& member : group_.members) Store(member, per_row);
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
      if (instruction.reads_input()) {
        const ValueId input = node.inputs[instruction.immediate];
        if (const auto inside = computed_.find(input); inside != computed_.end()) {
          renamed.push_back(inside->second);
          continue;
        }
        instruction.immediate = AddInput(
            graph_, fused_, input, Compose(node.loop().inputs[instruction.immediate], member.map));
      } else if (instruction.reads_affine()) {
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

  void Store(const FusionGroup::Member& member, bool per_row) {
    const Node& node = graph_.nodes[member.node];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      AxisMap map = Compose(node.loop().outputs[i], member.map);
      if (std::ranges::count(member.stored, node.outputs[i]) == 0 ||
          ((AxesOf(map) & fused_.loop().row) == 0) != per_row)
        continue;
      fused_.outputs.push_back(node.outputs[i]);
      fused_.loop().outputs.push_back(std::move(map));
      fused_.loop().program.results.push_back(computed_.at(node.outputs[i]));
    }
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

Node Join(const Graph& graph, const FusionGroup& group) { return Joiner(graph, group).Join(); }

void Fuse(Graph& graph) {
  std::vector<Node> nodes;
  for (const FusionGroup& group : ChooseGroups(graph)) {
    Node& first = graph.nodes[group.members[0].node];
    nodes.push_back(group.members.size() > 1 ? Join(graph, group) : std::move(first));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace doppio
