#include "doppio/runtime/graph/expressions.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

void FollowLayout(Graph& graph, const Node& node) {
  const Shape& domain = node.loop().domain;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& input = graph.values[node.inputs[i]];
    if (graph.root(input.root).source != Value::Source::kComputed ||
        IsIndexed(node.loop().inputs[i]) || input.spec.size() != NumElements(domain) ||
        input.extent_bytes() < input.spec.bytes()) {
      continue;
    }
    const Strides steps = StepsInDomain(input.strides, node.loop().inputs[i], domain.size());
    for (const ValueId id : node.outputs)
      graph.values[id].strides = DenseStridesLike(domain, steps);
    return;
  }
}

}  // namespace

std::vector<ValueId> AddLoops(Graph& graph, std::vector<Node>& nodes, const Node& like,
                              Lowered lowered, int num_inputs,
                              const std::function<ValueId(int)>& operand, bool follow_layout) {
  const auto first_local = static_cast<ValueId>(graph.values.size());
  for (auto& [spec, constant, reshapes] : lowered.locals) {
    if (reshapes >= 0) {
      follow_layout = false;
      Strides strides = ContiguousStrides(spec.shape);
      graph.AddView(first_local + reshapes, std::move(spec), std::move(strides), 0);
      continue;
    }
    Value value = {.spec = std::move(spec), .device = like.device, .op = like.operators.at(0)};
    if (constant.defined()) {
      value.source = Value::Source::kConstant;
      value.steadiness = Steadiness::kSteady;
      value.known = constant.To(kCpu).Contiguous();
      value.alignment = AlignmentOf(value.known.raw_data());
    }
    graph.AddRoot(std::move(value));
  }
  const auto values_of = [&](std::vector<int> operands) {
    for (int& id : operands) id = id >= num_inputs ? first_local + id - num_inputs : operand(id);
    return operands;
  };
  for (Lowered::Stage& stage : lowered.stages) {
    Node node = like;
    node.inputs = values_of(stage.inputs);
    node.outputs = values_of(stage.outputs);
    node.work = std::move(stage.loop);
    if (follow_layout && !node.reduces()) FollowLayout(graph, node);
    graph.Append(std::move(node), nodes);
  }
  return values_of(lowered.results);
}

Exprs InputExprs(const Graph& graph, const std::vector<ValueId>& values) {
  Exprs inputs;
  for (const ValueId id : values) {
    inputs.push_back(InputExpr(static_cast<int>(inputs.size()), graph.values[id].spec));
  }
  return inputs;
}

Strides DenseStridesLike(const Shape& shape, const Strides& model) {
  std::vector<size_t> inside_out(shape.size());
  std::iota(inside_out.rbegin(), inside_out.rend(), 0);
  std::ranges::stable_sort(inside_out, {}, [&](size_t d) { return std::abs(model[d]); });
  Strides strides(shape.size());
  int64_t stride = 1;
  for (const size_t d : inside_out) {
    strides[d] = stride;
    stride *= std::max<int64_t>(shape[d], 1);
  }
  return IsContiguous(shape, strides) ? ContiguousStrides(shape) : strides;
}

}  // namespace doppio
