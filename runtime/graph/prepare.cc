#include "doppio/runtime/graph/prepare.h"

#include <algorithm>

#include "doppio/core/backend/evaluate.h"
#include "doppio/runtime/graph/operator_context.h"

namespace doppio {
namespace {

std::vector<Placement> Placements(const Graph& graph, std::span<const ValueId> ids) {
  std::vector<Placement> placements;
  placements.reserve(ids.size());
  for (const ValueId id : ids) {
    const Value& value = graph.values[id];
    placements.push_back({&value.spec, &value.strides,
                          std::min(graph.root(id).alignment, AlignmentOf(value.byte_offset()))});
  }
  return placements;
}

std::vector<TensorSpec> InputSpecs(const Graph& graph, const Node& node) {
  std::vector<TensorSpec> specs;
  specs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) specs.push_back(graph.values[input].spec);
  return specs;
}

class Setup final : public OperatorContext<KernelSetup> {
 public:
  Setup(const CheckedNet& net, const Graph& graph, const Node& node,
        const std::vector<TensorSpec>& specs, Reservations& reservations,
        std::shared_ptr<void>& state)
      : OperatorContext(*node.kernel(), specs),
        net_(net),
        graph_(graph),
        node_(node),
        reservations_(reservations),
        state_(state) {}

  Precision precision() const override { return net_.options().precision; }
  Device device() const override { return reservations_.device(); }
  int threads() const override { return reservations_.threads(); }
  void ReserveScratch(size_t bytes) override { reservations_.ReserveScratch(bytes); }
  void ReserveCounters(size_t count) override { reservations_.ReserveCounters(count); }

  void NoteMethod(const std::string& name) override { reservations_.method = name; }

  const TensorSpec& output(int index) const override {
    RequireOutput(index);
    return graph_.values[node_.outputs[index]].spec;
  }

  const Strides& input_strides(int index) const override {
    RequireInput(index);
    return graph_.values[node_.inputs[index]].strides;
  }

  const Strides& output_strides(int index) const override {
    RequireOutput(index);
    return graph_.values[node_.outputs[index]].strides;
  }

  size_t alignment() const override {
    size_t least = kAlignment;
    for (const auto* ids : {&node_.inputs, &node_.outputs}) {
      for (const Placement& operand : Placements(graph_, *ids))
        least = std::min(least, operand.alignment);
    }
    return least;
  }

  int32_t DeclareFault(const std::string& cause) override {
    Require(node_.may_fail(),
            "a built-in kernel that declares a fault needs MayFail in its schema");
    return net_.DeclareFault(op().index, cause);
  }

 private:
  Tensor KnownInput(int index) const override {
    Tensor known = std::get<KernelWork>(node_.work).known_inputs.at(index);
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

}  // namespace

LoopNest NestOf(const Graph& graph, const Node& node) {
  return Bind(node.loop(), Placements(graph, node.inputs), Placements(graph, node.outputs));
}

Kernel PrepareNode(const CheckedNet& net, const Graph& graph, const Node& node,
                   Reservations& reservations) {
  const DeviceScope scope(node.device);
  if (node.is<Loop>()) {
    return PrepareLoop(NestOf(graph, node), reservations);
  }
  if (node.is<Bundle>()) {
    std::vector<LoopNest> nests;
    std::span<const ValueId> inputs = node.inputs;
    std::span<const ValueId> outputs = node.outputs;
    for (const Loop& loop : node.loops()) {
      nests.push_back(Bind(loop, Placements(graph, inputs.first(loop.inputs.size())),
                           Placements(graph, outputs.first(loop.outputs.size()))));
      inputs = inputs.subspan(loop.inputs.size());
      outputs = outputs.subspan(loop.outputs.size());
    }
    return GetGpu(node.device.index).PrepareLoops(nests, reservations);
  }
  const CheckedOperator& op = *node.kernel();
  const std::lock_guard lock(op.state_mutex);
  const std::vector<TensorSpec> specs = InputSpecs(graph, node);
  Setup setup(net, graph, node, specs, reservations, op.state);
  Kernel kernel = op.kernel->prepare(setup);
  Require(kernel != nullptr, "its kernel was prepared as an empty function");
  if (!op.schema->stateful) return kernel;
  return [kernel = std::move(kernel), &op](const KernelCall& call) {
    const std::lock_guard run_lock(op.state_mutex);
    kernel(call);
  };
}

Tensor ConstantOnDevice(const Value& root) {
  const int64_t size = ExtentOf(root.spec.shape, root.strides).size();
  return root.known.View({StorageOf(root.spec.dtype), {size}}, {1})
      .To(root.device)
      .View(root.spec, root.strides);
}

Tensor AllocateRoot(const Value& root, Device device) {
  return Tensor(root.spec, device).View(root.spec, root.strides);
}

void EvaluateNode(const CheckedNet& net, Graph& graph, const Node& node) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  inputs.reserve(node.inputs.size());
  outputs.reserve(node.outputs.size());
  for (const ValueId input : node.inputs) inputs.push_back(graph.Known(input));
  for (const ValueId output : node.outputs)
    outputs.push_back(AllocateRoot(graph.values[output], kCpu));
  if (node.is<Loop>()) {
    if (RunLoop(node.loop(), inputs, outputs) != 0) return;
  } else if (!node.is<KernelWork>()) {
    CopyInTurn(inputs, node.axis(), outputs[0]);
  } else {
    const Operator& def = *node.kernel()->def;
    const KernelEntry* entry = FindKernel(def.type, DeviceType::kCpu, def.engine);
    if (entry == nullptr || !entry->prepare) return;
    // A kernel that is on the GPU may take other layouts there, and one that prepares weights may
    // give other results.
    if (node.is_derived || !std::ranges::all_of(inputs, &Tensor::is_contiguous)) return;
    // As in a run, no kernel is prepared for empty outputs.
    if (std::ranges::all_of(outputs, [](const Tensor& t) { return t.size() == 0; })) return;
    Reservations reservations(kCpu, 1);
    std::shared_ptr<void> state;
    const std::vector<TensorSpec> specs = InputSpecs(graph, node);
    Setup setup(net, graph, node, specs, reservations, state);
    if (RunKernel(entry->prepare(setup), reservations, inputs, outputs) != 0) return;
  }
  for (size_t i = 0; i < outputs.size(); ++i) graph.values[node.outputs[i]].known = outputs[i];
}

void CopyInTurn(const std::vector<Tensor>& parts, int axis, const Tensor& whole) {
  if (parts.size() == 1) return CopyElements(parts[0], whole);
  int64_t begin = 0;
  for (const Tensor& part : parts) {
    CopyElements(part, whole.View(part.spec(), whole.strides(), begin * whole.strides()[axis]));
    begin += part.shape()[axis];
  }
}

}  // namespace doppio
