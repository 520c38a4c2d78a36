#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "doppio/core/backend/evaluate.h"
#include "doppio/runtime/passes/passes.h"

#include "doppio/core/backend/abilities.h"

namespace doppio {
namespace {

bool IsFill(const Node& node) {
  return node.is<Loop>() && !node.left_alone && node.inputs.empty() &&
         node.loop().affines.empty() && !node.reduces() &&
         std::ranges::none_of(node.code(), &Instruction::has_fault_code);
}

// One element stands for all of each output.
void FoldFill(Graph& graph, const Node& node) {
  const Loop once = {{}, node.loop().program, {}, std::vector<AxisMap>(node.outputs.size())};
  std::vector<Tensor> elements;
  elements.reserve(node.outputs.size());
  for (const ValueId output : node.outputs) {
    elements.emplace_back(TensorSpec{StorageOf(graph.values[output].spec.dtype)});
  }
  RunLoop(once, {}, elements);
  for (size_t i = 0; i < elements.size(); ++i) {
    graph.values[node.outputs[i]].known = elements[i];
    graph.values[node.outputs[i]].source = Value::Source::kConstant;
  }
}

bool IsShapeArithmetic(const Graph& graph, const Node& node) {
  return !node.outputs.empty() && std::ranges::all_of(node.outputs, [&](ValueId id) {
    const Value& value = graph.values[id];
    const bool is_index = value.spec.dtype == DType::kInt64 || value.spec.dtype == DType::kInt32;
    // Uploading a list of positions for each length takes longer than counting does.
    constexpr int64_t kLongestShape = 8;
    const bool is_cheap =
        !AbilitiesOf(value.device).is_queued || value.spec.size() <= kLongestShape;
    return value.known.defined() && is_index && is_cheap;
  });
}

// The fills that were folded, and each view of them, repeat their one element.
void RepeatElements(Graph& graph, const std::unordered_set<ValueId>& fills) {
  for (Value& value : graph.values) {
    if (!fills.contains(value.root)) continue;
    std::ranges::fill(value.strides, 0);
    value.offset = 0;
  }
}

void InlineSingleConstants(const Graph& graph, Node& node) {
  bool changed = false;
  for (Instruction& instruction : node.loop().program.code) {
    if (instruction.primitive != Primitive::kLoad) continue;
    const ValueId input = node.inputs[instruction.immediate];
    const size_t size = SizeOf(instruction.dtype);
    if (graph.root(input).source != Value::Source::kConstant ||
        graph.values[input].extent_bytes() != size) {
      continue;
    }
    instruction = {.primitive = Primitive::kConstant, .dtype = instruction.dtype};
    std::memcpy(&instruction.immediate, graph.Known(input).raw_data(), size);
    changed = true;
  }
  if (changed) PruneNode(node);
}

}  // namespace

void FoldConstants(Graph& graph) {
  std::unordered_set<ValueId> fills;
  RemoveNodesIf(graph, [&](const Node& node) -> const char* {
    if (IsFill(node)) {
      FoldFill(graph, node);
      fills.insert(node.outputs.begin(), node.outputs.end());
    } else if (IsShapeArithmetic(graph, node)) {
      for (const ValueId id : node.outputs) graph.values[id].source = Value::Source::kConstant;
    } else {
      return nullptr;
    }
    return "it is a constant";
  });
  RepeatElements(graph, fills);
  for (Node& node : graph.nodes) {
    if (node.is<Loop>()) InlineSingleConstants(graph, node);
  }
}

}  // namespace doppio
