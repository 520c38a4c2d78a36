#include "doppio/runtime/graph/prepare.h"

#include <algorithm>

#include "doppio/core/loop/evaluate.h"
#include "doppio/runtime/graph/operator_context.h"

namespace doppio {
namespace {

class Setup final : public OperatorContext<KernelSetup> {
 public:
  Setup(const CheckedNet& net, const Graph& graph, const Node& node, Reservations& reservations,
        std::shared_ptr<void>& state)
      : OperatorContext(*node.kernel, graph.input_specs(node.kernel->index)),
        net_(net),
        graph_(graph),
        node_(node),
        reservations_(reservations),
        state_(state) {}

  Device device() const override { return reservations_.device(); }
  int threads() const override { return reservations_.threads(); }
  void ReserveScratch(size_t bytes) override { reservations_.ReserveScratch(bytes); }
  void ReserveCounters(size_t count) override { reservations_.ReserveCounters(count); }

  const TensorSpec& output(int index) const override {
    RequireOutput(index);
    return graph_.values[node_.outputs[index]].spec;
  }

  int32_t DeclareFault(const std::string& cause) override {
    return net_.DeclareFault(op().index, cause);
  }

 private:
  Tensor KnownInput(int index) const override {
    Tensor known = graph_.specs[op().index - graph_.begin].known_inputs[index];
    Require(known.defined(), "a kernel may only ask for the values of an input if the schema does");
    return known;
  }

  std::shared_ptr<void>& state_slot() override { return state_; }

  const CheckedNet& net_;
  const Graph& graph_;
  const Node& node_;
  Reservations& reservations_;
  std::shared_ptr<void>& state_;
};

std::vector<Access> Accesses(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<Access> accesses;
  accesses.reserve(ids.size());
  for (const ValueId id : ids) {
    const Value& value = graph.values[id];
    const size_t alignment = std::min(graph.root(id).alignment, AlignmentOf(value.byte_offset()));
    accesses.push_back({value.spec.dtype, value.strides, alignment});
  }
  return accesses;
}

}  // namespace

Kernel PrepareNode(const CheckedNet& net, const Graph& graph, const Node& node,
                   Reservations& reservations) {
  const DeviceScope scope(node.device);
  if (node.kind == Node::Kind::kLoop) {
    return PrepareLoop(Bind(node.loop, Accesses(graph, node.inputs), Accesses(graph, node.outputs)),
                       reservations);
  }
  const CheckedOperator& op = *node.kernel;
  const std::lock_guard lock(op.state_mutex);
  Setup setup(net, graph, node, reservations, op.state);
  Kernel kernel = op.kernel->prepare(setup);
  Require(kernel != nullptr, "its kernel was prepared as an empty function");
  if (!op.schema->stateful) return kernel;
  return [kernel = std::move(kernel), &op](const KernelCall& call) {
    const std::lock_guard run_lock(op.state_mutex);
    kernel(call);
  };
}

void EvaluateNode(const CheckedNet& net, Graph& graph, const Node& node) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  inputs.reserve(node.inputs.size());
  outputs.reserve(node.outputs.size());
  for (const ValueId input : node.inputs) inputs.push_back(graph.Known(input).Contiguous());
  for (const ValueId output : node.outputs) outputs.emplace_back(graph.values[output].spec);
  if (node.kind == Node::Kind::kTransfer) {
    CopyElements(inputs[0], outputs[0]);
  } else if (node.kind == Node::Kind::kLoop) {
    if (RunLoop(node.loop, inputs, outputs) != 0) return;
  } else {
    const Operator& def = *node.kernel->def;
    const KernelEntry* entry = FindKernel(def.type, DeviceType::kCpu, def.engine);
    if (entry == nullptr || !entry->prepare) return;
    Reservations reservations(kCpu, 1);
    std::shared_ptr<void> state;
    Setup setup(net, graph, node, reservations, state);
    if (RunKernel(entry->prepare(setup), reservations, inputs, outputs) != 0) return;
  }
  for (size_t i = 0; i < outputs.size(); ++i) graph.values[node.outputs[i]].known = outputs[i];
}

}  // namespace doppio
