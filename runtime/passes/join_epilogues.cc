// Moves the pointwise loop that alone reads a layer's result into that layer's kernel.

#include <algorithm>

#include "doppio/operators/nn/epilogue.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"
#include "doppio/runtime/passes/terms.h"

namespace doppio {
namespace {

class EpilogueJoiner {
 public:
  EpilogueJoiner(const CheckedNet& net, Graph& graph) : net_(net), graph_(graph), uses_(graph) {}

  // The layer moves down to the loop, by when all that they read is there.
  void Run() {
    for (Node& loop : graph_.nodes) {
      if (!loop.is<Loop>() || loop.reduces() || loop.left_alone || loop.is_indexed() ||
          !loop.loop().affines.empty() || loop.may_fail() || loop.inputs.size() > kMaxFusedOperands)
        continue;
      for (const ValueId input : loop.inputs) graph_.Resolve(input);
      // Of two layers, the later has its result in the cache.
      int latest = -1;
      size_t result = 0;
      for (size_t i = 0; i < loop.inputs.size(); ++i) {
        const int n = LayerOf(graph_.root_id(loop.inputs[i]));
        if (n > latest) std::tie(latest, result) = std::pair(n, i);
      }
      if (latest >= 0 && TryToJoin(graph_.nodes[latest], loop, result))
        loop = std::exchange(graph_.nodes[latest], {});
    }
    std::erase_if(graph_.nodes,
                  [](const Node& node) { return node.is<Loop>() && node.code().empty(); });
    graph_.ResolveAll();
  }

 private:
  // The layer that writes this root for one reader, and can still take an epilogue; or -1.
  int LayerOf(ValueId root) const {
    const int n = root < known_values_ && uses_.count(root) == 1 ? uses_.producer(root) : -1;
    const CheckedOperator* op = n >= 0 ? graph_.nodes[n].kernel() : nullptr;
    return op != nullptr && op->schema->FindArg(kEpilogue) != nullptr &&
                   !op->def->arguments.contains(kEpilogue) && !IsFromPlugin(*op->kernel)
               ? n
               : -1;
  }

  bool TryToJoin(Node& layer, const Node& node, size_t result) {
    const Loop& loop = node.loop();
    const Value y = graph_.values[layer.outputs[0]];
    const auto steps = [&](ValueId id, const AxisMap& map) {
      return StepsInDomain(graph_.values[id].strides, map, loop.domain.size());
    };
    const Walk reading = {loop.domain, steps(node.inputs[result], loop.inputs[result])};
    if (!y.is_contiguous() || NumElements(loop.domain) != y.spec.size() || !reading.Covers(y) ||
        graph_.values[node.inputs[result]].spec.dtype != y.spec.dtype || IsCopy(node))
      return false;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (steps(node.outputs[i], loop.outputs[i]) != reading.steps ||
          graph_.values[node.outputs[i]].spec.quantization.axis >= 0)
        return false;
    }
    const int64_t columns = y.spec.shape.back();
    const Walk matrix = {{y.spec.size() / columns, columns}, {columns, 1}};
    std::vector<Strides> strides(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Strides> translated =
          Translate(steps(node.inputs[i], loop.inputs[i]), reading, matrix);
      if (!translated) return false;
      strides[i] = *translated;
    }

    // An empty residual stands for none.
    if (layer.inputs.size() < kFirstEpilogueInput)
      layer.inputs.push_back(graph_.AddView(
          layer.inputs.back(), {graph_.values[layer.inputs.back()].spec.dtype, {0}}, {1}, 0));
    const size_t own_inputs = layer.inputs.size();
    Program program = loop.program;
    std::vector<uint64_t> numbers(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i == result) continue;
      const Value operand = graph_.values[node.inputs[i]];
      layer.inputs.push_back(graph_.AddView(
          node.inputs[i], {StorageOf(operand.spec.dtype), matrix.shape}, strides[i], 0));
      graph_.values[layer.inputs.back()].blob = operand.blob;
      numbers[i] = layer.inputs.size() - own_inputs;
    }
    for (Instruction& instruction : program.code) {
      if (instruction.reads_input()) instruction.immediate = numbers[instruction.immediate];
    }
    TakeOutputs(layer, node, program);

    Redefine(net_, layer, {{kEpilogue, EncodeProgram(program)}});
    for (const int op : node.operators) {
      if (std::ranges::count(layer.operators, op) == 0) layer.operators.push_back(op);
    }
    return true;
  }

  // The first result is written over the sums, if its elements have their size.
  void TakeOutputs(Node& layer, const Node& node, const Program& program) {
    const ValueId sums = layer.outputs[0];
    for (size_t i = 0; i < program.results.size(); ++i) {
      const Value output = graph_.values[node.outputs[i]];
      const TensorSpec& own = graph_.values[sums].spec;
      const bool is_alike =
          output.spec.dtype == own.dtype && output.spec.quantization == own.quantization;
      // A view of the sums under another dtype could not be an output of the graph.
      const bool can_view =
          SizeOf(output.spec.dtype) == SizeOf(own.dtype) && !uses_.is_output(node.outputs[i]);
      if (i > 0 || (!is_alike && !can_view)) {
        layer.outputs.push_back(graph_.AddRootLike(sums, layer.device));
        TensorSpec& spec = graph_.values[layer.outputs.back()].spec;
        spec = {output.spec.dtype, spec.shape, output.spec.quantization};
      }
      graph_.values[layer.outputs.back()].blob = output.blob;
      graph_.Alias(node.outputs[i], layer.outputs.back());
    }
  }

  const CheckedNet& net_;
  Graph& graph_;
  const Uses uses_;
  const ValueId known_values_ = static_cast<ValueId>(graph_.values.size());
};

}  // namespace

void JoinEpilogues(const CheckedNet& net, Graph& graph) { EpilogueJoiner(net, graph).Run(); }

}  // namespace doppio
