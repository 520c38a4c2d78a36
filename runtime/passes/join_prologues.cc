// Moves the loop that computes the few rows of a product into that product's kernel.

#include <algorithm>

#include "doppio/core/backend/abilities.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

bool TakesPrologue(const Graph& graph, const Node& layer) {
  const CheckedOperator* const op = layer.kernel();
  if (op == nullptr || op->schema->FindArg(kPrologue) == nullptr || IsFromPlugin(*op->kernel))
    return false;
  const Abilities& abilities = AbilitiesOf(layer.device);
  const Value& x = graph.values[layer.inputs[0]];
  return x.is_contiguous() && x.spec.size() == graph.root(layer.inputs[0]).spec.size() &&
         x.spec.size() <= std::min(abilities.most_prologue_elements,
                                   abilities.most_prologue_rows * x.spec.shape.back());
}

bool TryAsPrologue(const CheckedNet& net, Graph& graph, const Node& node, Node& layer) {
  const TensorSpec x = graph.values[layer.inputs[0]].spec;
  if (!node.is<Loop>() || node.outputs.size() != 1 || node.inputs.empty() || node.left_alone ||
      node.is_indexed() || !node.loop().affines.empty() || node.may_fail() || IsCopy(node) ||
      node.inputs.size() > kMaxFusedOperands || NumElements(node.loop().domain) != x.size() ||
      graph.values[node.outputs[0]].spec.dtype != x.dtype)
    return false;
  const Loop& loop = node.loop();
  const auto steps = [&](ValueId id, const AxisMap& map) {
    return StepsInDomain(graph.values[id].strides, map, loop.domain.size());
  };
  const Walk writing = {loop.domain, steps(node.outputs[0], loop.outputs[0])};
  const int64_t depth = x.shape.back();
  if (node.reduces()) {
    // The row must be the depth, and summed in the order in which it lies.
    if (std::popcount(loop.row) != 1) return false;
    const int axis = std::countr_zero(loop.row);
    if (loop.domain[axis] != depth || writing.steps[axis] != 1) return false;
  }
  const Walk matrix = {{x.size() / depth, depth}, {depth, 1}};
  std::vector<Strides> strides;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    std::optional<Strides> translated =
        Translate(steps(node.inputs[i], loop.inputs[i]), writing, matrix);
    if (!translated) return false;
    strides.push_back(*std::move(translated));
  }

  const ValueId bias = layer.inputs[2];
  layer.inputs[0] = graph.AddView(bias, x, Strides(x.rank(), 0), 0);
  if (layer.inputs.size() < kFirstEpilogueInput)
    layer.inputs.push_back(graph.AddView(bias, {x.dtype, {0}}, {1}, 0));
  Program program = loop.program;
  for (Instruction& instruction : program.code) {
    if (instruction.reads_input()) instruction.immediate += layer.inputs.size();
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value operand = graph.values[node.inputs[i]];
    layer.inputs.push_back(graph.AddView(
        node.inputs[i], {StorageOf(operand.spec.dtype), matrix.shape}, strides[i], 0));
    graph.values[layer.inputs.back()].blob = operand.blob;
  }
  Redefine(net, layer, {{kPrologue, EncodeProgram(program)}});
  std::erase_if(layer.operators,
                [&](int op) { return std::ranges::count(node.operators, op) > 0; });
  layer.operators.insert(layer.operators.begin(), node.operators.begin(), node.operators.end());
  return true;
}

}  // namespace

void JoinPrologues(const CheckedNet& net, Graph& graph) {
  const Uses uses(graph);
  for (Node& layer : graph.nodes) {
    if (!TakesPrologue(graph, layer)) continue;
    const ValueId x = graph.root_id(layer.inputs[0]);
    const int n = uses.producer(x);
    if (n >= 0 && uses.count(x) == 1 && TryAsPrologue(net, graph, graph.nodes[n], layer))
      graph.nodes[n] = {};
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.is<Loop>() && node.code().empty(); });
}

}  // namespace doppio
