#include <algorithm>
#include <unordered_map>
#include <utility>

#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// Two checks are the same work, whichever operator a fault would name.
Loop WithoutFaultCodes(Loop loop) {
  for (Instruction& instruction : loop.program.code) {
    if (instruction.has_fault_code()) instruction.immediate = 0;
  }
  return loop;
}

size_t Hash(const Graph& graph, const Node& node) {
  size_t hash = 0;
  const auto mix = [&](size_t part) { hash = (hash ^ part) * 0x9e3779b97f4a7c15 + (hash >> 29); };
  for (const ValueId input : node.inputs) {
    mix(graph.values[input].root);
    mix(graph.values[input].offset);
  }
  for (const Instruction& instruction : node.code()) {
    mix(static_cast<size_t>(instruction.primitive));
    if (!instruction.has_fault_code()) mix(instruction.immediate);
  }
  if (node.is<Loop>()) {
    for (const Affine& affine : node.loop().affines) mix(affine.base);
    for (const int64_t size : node.loop().domain) mix(size);
  }
  if (node.kernel() != nullptr) mix(reinterpret_cast<size_t>(node.kernel()->kernel));
  return hash;
}

bool SameWork(const Graph& graph, const Node& a, const Node& b) {
  const auto same_elements = [&](ValueId x, ValueId y) { return graph.SameElements(x, y); };
  const auto same_kind = [&](ValueId x, ValueId y) {
    return graph.values[x].spec == graph.values[y].spec &&
           graph.values[x].strides == graph.values[y].strides &&
           graph.values[x].device == graph.values[y].device;
  };
  if (a.work.index() != b.work.index() || a.axis() != b.axis() || a.is_derived != b.is_derived ||
      !std::ranges::equal(a.inputs, b.inputs, same_elements) ||
      !std::ranges::equal(a.outputs, b.outputs, same_kind)) {
    return false;
  }
  if (a.is<Loop>()) return WithoutFaultCodes(a.loop()) == WithoutFaultCodes(b.loop());
  return !a.is<KernelWork>() || (a.kernel()->kernel == b.kernel()->kernel &&
                                 a.kernel()->def->arguments == b.kernel()->def->arguments);
}

}  // namespace

void MergeCommonSubexpressions(Graph& graph) {
  constexpr int kMostComparisons = 16;  // Keeps the pass linear among nodes of equal hash.
  std::unordered_multimap<size_t, size_t> by_hash;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) graph.Resolve(input);
    const size_t hash = Hash(graph, node);
    const Node* twin = nullptr;
    auto candidate = node.left_alone ? by_hash.end() : by_hash.find(hash);
    for (int i = 0; i < kMostComparisons && candidate != by_hash.end() && candidate->first == hash;
         ++i, ++candidate) {
      if (SameWork(graph, nodes[candidate->second], node)) twin = &nodes[candidate->second];
    }
    if (twin == nullptr) {
      if (!node.left_alone) by_hash.emplace(hash, nodes.size());
      nodes.push_back(std::move(node));
      continue;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) graph.Alias(node.outputs[i], twin->outputs[i]);
    if (!node.operators.empty() && !twin->operators.empty()) {
      graph.notes.push_back(
          {.op = node.operators[0], .text = "it repeats", .other_op = twin->operators[0]});
    }
  }
  graph.nodes = std::move(nodes);
  graph.ResolveAll();
}

}  // namespace doppio
