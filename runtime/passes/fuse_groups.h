#pragma once

#include <vector>

#include "doppio/runtime/graph/graph.h"

namespace doppio {

inline constexpr size_t kMaxInstructions = 128;

// Storing and loading an element costs about as much as this many simple instructions.
inline constexpr double kStoreCost = 8;

// Of one element, in simple instructions.
double Cost(const Program& program);

// Nodes that are to become one.
struct FusionGroup {
  struct Member {
    int node = 0;
    AxisMap map{};                  // Of its domain, in the group's.
    std::vector<ValueId> stored{};  // Its outputs that something outside the group needs.
  };

  Shape domain{};
  std::vector<Member> members{};  // In the order of the graph.
};

// Each of the graph's nodes is in one group, and each group comes after those that it reads from.
// Notes why neighbours stay apart.
std::vector<FusionGroup> ChooseGroups(Graph& graph);

// The one node that does the work of the group's members.
Node Join(const Graph& graph, const FusionGroup& group);

// A map into a member's domain, as one into the group's.
inline AxisMap Compose(AxisMap map, const AxisMap& member_map) {
  for (int& axis : map) {
    if (axis >= 0) axis = member_map[axis];
  }
  return map;
}

inline AxisSet Compose(AxisSet axes, const AxisMap& member_map) {
  AxisSet composed = 0;
  for (size_t axis = 0; axis < member_map.size(); ++axis)
    composed |= (axes & AxisBit(axis)) != 0 ? AxisBit(member_map[axis]) : 0;
  return composed;
}

}  // namespace doppio
