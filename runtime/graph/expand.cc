#include "doppio/runtime/graph/expand.h"

#include <algorithm>
#include <utility>

#include "doppio/core/schema/differentiate.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/define.h"
#include "doppio/runtime/graph/expressions.h"
#include "doppio/runtime/graph/operator_context.h"

namespace doppio {
namespace {

std::vector<ValueId> Ids(const Parts& parts) {
  std::vector<ValueId> ids;
  ids.reserve(parts.size());
  for (const Part& part : parts) ids.push_back(part.id);
  return ids;
}

class PartInputs final : public OperatorInputs {
 public:
  PartInputs(GraphSources& sources, const Parts& parts) : sources_(sources), parts_(parts) {}

  ValueId On(int index, Device device) override {
    return sources_.OnDevice(parts_[index].id, device);
  }
  Tensor Values(int index) override { return sources_.ValuesOf(parts_[index].id); }

 private:
  GraphSources& sources_;
  const Parts& parts_;
};

class Expansion final : public OperatorContext<Composer> {
 public:
  Expansion(const CheckedNet& net, Graph& graph, GraphSources& sources,
            const std::shared_ptr<const CheckedOperator>& op, const std::vector<TensorSpec>& specs,
            OperatorInputs& inputs, bool is_derived)
      : OperatorContext(*op, specs),
        net_(net),
        graph_(graph),
        sources_(sources),
        op_(op),
        inputs_(inputs),
        known_(specs.size()),
        like_{.device = op->device,
              .operators = {op->index},
              .left_alone = op->schema->random || op->schema->stateful,
              .is_derived = is_derived} {}

  std::vector<ValueId> Run() {
    if (op().kernel != nullptr) return AddKernel();
    if (op().schema->composite) return Compose();
    return op().schema->views ? AddViews() : AddExpressions();
  }

  Device device() const override { return op().device; }
  Precision precision() const override { return net_.options().precision; }
  bool is_weight(const Part& part) const override { return graph_.IsWeight(part.id); }

  Part input_part(int index) override {
    RequireInput(index);
    return PartOf(inputs_.On(index, device()));
  }

  Parts Add(const std::string& type, const Parts& parts, Arguments arguments,
            int outputs) override {
    Operator def = {type, Strings(parts.size()), Strings(outputs), std::move(arguments)};
    def.random_seed = op().def->random_seed;
    const auto inner = MakeOperator(net_, op().index, std::move(def), device());
    Require(!inner->schema->random || net_.net().operators[op().index].type != kGradientOperator,
            "a random operator would draw other numbers than in the forward pass, so it cannot be "
            "differentiated; give the operator that holds it a gradient of its own");
    if (inner->schema->loses_state || inner->schema->save_state)
      net_.operators()[op().index].has_stateful_part = true;
    std::vector<TensorSpec> specs;
    for (const Part& part : parts) specs.push_back(part.spec);
    PartInputs inputs(sources_, parts);
    return PartsOf(doppio::Expand(net_, graph_, sources_, inner, specs, inputs, like_.is_derived));
  }

  Parts ComputeAll(const Parts& parts,
                   const std::function<Exprs(const Exprs&)>& function) override {
    return PartsOf(AddLoopsOf(function(InputExprs(graph_, Ids(parts))),
                              static_cast<int>(parts.size()),
                              [&](int i) { return sources_.OnDevice(parts[i].id, device()); }));
  }

  Part View(const Part& part, TensorSpec spec, Strides strides, int64_t offset) override {
    CheckView(part.spec, part.strides, {spec, strides, offset});
    return PartOf(graph_.AddView(part.id, std::move(spec), std::move(strides), offset));
  }

  Part Contiguous(const Part& part) override {
    if (part.is_contiguous()) return part;
    Node node = like_;
    node.device = graph_.values[part.id].device;
    node.inputs = {part.id};
    node.outputs = {graph_.AddRoot({.spec = part.spec, .device = node.device, .op = op().index})};
    node.work = CopyLoop(part.dtype(), part.shape());
    return PartOf(graph_.Append(std::move(node), graph_.nodes).outputs[0]);
  }

  Part Concat(const Parts& parts, int axis) override {
    Node node = like_;
    node.work = Concatenation{CanonicalAxis(axis, parts[0].rank())};
    Value whole = {.spec = ConcatSpec(parts, node.axis()), .device = device(), .op = op().index};
    for (const Part& part : parts) {
      const ValueId id = node.inputs.emplace_back(sources_.OnDevice(part.id, device()));
      const Value& value = graph_.values[id];
      if (net_.options().optimize && whole.strides.empty() && !value.is_contiguous() &&
          graph_.root(id).source == Value::Source::kComputed &&
          value.extent_bytes() == value.spec.bytes()) {
        whole.strides = DenseStridesLike(whole.spec.shape, value.strides);
      }
    }
    node.outputs = {graph_.AddRoot(std::move(whole))};
    return PartOf(graph_.Append(std::move(node), graph_.nodes).outputs[0]);
  }

  Part Derive(const std::function<Part()>& build) override {
    const bool was_derived = std::exchange(like_.is_derived, true);
    Part part = build();
    like_.is_derived = was_derived;
    return part;
  }

  Tensor KnownElements(const Part& part) override { return sources_.KnownValuesOf(part.id); }

 private:
  Tensor KnownInput(int index) const override { return known_[index] = inputs_.Values(index); }

  Part PartOf(ValueId id) const { return {id, graph_.values[id].spec, graph_.values[id].strides}; }

  Parts PartsOf(const std::vector<ValueId>& ids) const {
    Parts parts;
    for (const ValueId id : ids) parts.push_back(PartOf(id));
    return parts;
  }

  static TensorSpec ConcatSpec(const Parts& parts, int axis) {
    TensorSpec spec = parts[0].spec;
    Require(spec.quantization.axis != axis, "cannot join tensors along the axis of their scales");
    int64_t total = 0;
    for (const Part& part : parts) {
      if (part.rank() == spec.rank()) total += spec.shape[axis] = part.shape()[axis];
      Require(part.dtype() == spec.dtype, "the dtypes ", spec.dtype, " and ", part.dtype(),
              " differ; Cast one to the other");
      Require(part.shape() == spec.shape, "the shapes ", parts[0].shape(), " and ", part.shape(),
              " differ in more than dimension ", axis);
      Require(part.spec == spec, "the inputs have different scales or zero points");
    }
    spec.shape[axis] = total;
    spec.Validate();
    return spec;
  }

  std::vector<ValueId> Compose() {
    std::vector<ValueId> outputs = Ids(OneAnOutput(op().schema->composite(*this), *this));
    // Each output gets its blob's name, and may be an input or another output.
    for (ValueId& id : outputs) {
      const Value& value = graph_.values[id];
      if (value.blob != kNoBlob || std::ranges::count(outputs, id) > 1) {
        id = graph_.AddView(id, value.spec, value.strides, 0);
      }
    }
    return outputs;
  }

  // A plug-in's kernel for a composite: the parts only tell the shapes.
  std::vector<TensorSpec> SpecsOfComposite() {
    const size_t nodes = graph_.nodes.size();
    std::vector<TensorSpec> specs;
    for (const ValueId id : Compose()) specs.push_back(graph_.values[id].spec);
    sources_.DropNodesFrom(nodes);
    return specs;
  }

  std::vector<ValueId> AddKernel() {
    Node node = like_;
    for (int i = 0; i < num_inputs(); ++i) node.inputs.push_back(inputs_.On(i, device()));
    for (TensorSpec& spec :
         op().schema->composite ? SpecsOfComposite() : OutputSpecs(net_, op(), *this)) {
      node.outputs.push_back(
          graph_.AddRoot({.spec = std::move(spec), .device = device(), .op = op().index}));
    }
    node.work = KernelWork{op_, known_};
    return graph_.Append(std::move(node), graph_.nodes).outputs;
  }

  std::vector<ValueId> AddViews() {
    const Part base = input_part(0);
    std::vector<ValueId> outputs;
    for (TensorView& view : OutputViews(op(), *this, base.strides)) {
      outputs.push_back(
          graph_.AddView(base.id, std::move(view.spec), std::move(view.strides), view.offset));
    }
    return outputs;
  }

  std::vector<ValueId> AddExpressions() {
    return AddLoopsOf(OutputExpressions(net_, op(), *this), num_inputs() + 1, [&](int i) {
      return i == num_inputs() ? sources_.RunNumber(device()) : inputs_.On(i, device());
    });
  }

  std::vector<ValueId> AddLoopsOf(const Exprs& outputs, int inputs,
                                  const std::function<ValueId(int)>& operand) {
    Lowered lowered = Lower(
        outputs, inputs, [&](const char* cause) { return net_.DeclareFault(op().index, cause); });
    return AddLoops(graph_, graph_.nodes, like_, std::move(lowered), inputs, operand,
                    net_.options().optimize && !like_.is_derived);
  }

  const CheckedNet& net_;
  Graph& graph_;
  GraphSources& sources_;
  const std::shared_ptr<const CheckedOperator>& op_;
  OperatorInputs& inputs_;
  mutable std::vector<Tensor> known_;
  Node like_;
};

}  // namespace

std::vector<ValueId> Expand(const CheckedNet& net, Graph& graph, GraphSources& sources,
                            const std::shared_ptr<const CheckedOperator>& op,
                            const std::vector<TensorSpec>& specs, OperatorInputs& inputs,
                            bool is_derived) {
  CheckInputDTypes(*op->schema, specs);
  return Expansion(net, graph, sources, op, specs, inputs, is_derived).Run();
}

std::shared_ptr<const CheckedOperator> MakeOperator(const CheckedNet& net, int index, Operator def,
                                                    Device device) {
  struct Owner {
    Operator def;
    CheckedOperator op;
  };
  const auto owner = std::make_shared<Owner>();
  owner->def = std::move(def);
  CheckedOperator& op = owner->op;
  op.def = &owner->def;
  op.index = index;
  op.schema = &GetSchema(*op.def);
  op.inputs.assign(op.def->inputs.size(), kNoBlob);
  op.outputs.assign(op.def->outputs.size(), kNoBlob);
  CheckAgainstSchema(*op.def, *op.schema);
  net.WarnOnce(index, Place(op, net.net(), {.device = device}));
  Require(!op.is_dynamic(), op.def->type, " is dynamic, so it cannot be part of another operator");
  return {owner, &op};
}

void Redefine(const CheckedNet& net, Node& node, const Arguments& more) {
  KernelWork& kernel = std::get<KernelWork>(node.work);
  Operator def = *kernel.op->def;
  def.inputs.resize(node.inputs.size());
  def.outputs.resize(node.outputs.size());
  for (const auto& [name, value] : more) def.arguments[name] = value;
  kernel.op = MakeOperator(net, kernel.op->index, std::move(def), node.device);
  kernel.known_inputs.resize(node.inputs.size());
}

}  // namespace doppio
