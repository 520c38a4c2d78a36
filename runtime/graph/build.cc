#include "doppio/runtime/graph/build.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/operator_context.h"
#include "doppio/runtime/graph/prepare.h"

namespace doppio {
namespace {

// Thrown through a schema's function that asks for values which only a run can tell.
struct ValuesNotKnownYet {};

class Builder final : GraphSources {
 public:
  Builder(const CheckedNet& net, int begin, BlobReader& blobs) : net_(net), blobs_(blobs) {
    graph_.begin = graph_.end = begin;
  }

  Graph Build(const std::vector<bool>& kept) && {
    while (graph_.end < net_.size() && TryToAdd(net_.operators()[graph_.end])) ++graph_.end;
    graph_.specs.resize(graph_.end - graph_.begin);
    for (int index = graph_.begin; index < graph_.end; ++index) {
      const CheckedOperator& op = net_.operators()[index];
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        const BlobId blob = op.outputs[i];
        if (op.last_reader[i] >= graph_.end || (op.is_final[i] && kept[blob])) {
          graph_.outputs.push_back(
              {blob, written_.at(blob),
               kept[blob] && net_.is_state(blob) && graph_.end >= net_.state_end()});
        }
      }
    }
    if (net_.options().optimize) EvaluatePending();
    return std::move(graph_);
  }

 private:
  class BlobInputs final : public OperatorInputs {
   public:
    BlobInputs(Builder& builder, const CheckedOperator& op) : builder_(builder), op_(op) {}

    ValueId On(int index, Device device) override {
      return builder_.ValueOf(op_.inputs[index], device);
    }
    Tensor Values(int index) override { return builder_.ValuesOfBlob(op_.inputs[index]); }

   private:
    Builder& builder_;
    const CheckedOperator& op_;
  };

  bool TryToAdd(const CheckedOperator& op) {
    if (op.is_dynamic()) return false;
    Graph::OperatorSpecs& specs = graph_.specs.emplace_back();
    const size_t nodes = graph_.nodes.size();
    try {
      for (const BlobId blob : op.inputs) specs.inputs.push_back(SpecOf(blob));
      BlobInputs inputs(*this, op);
      const std::shared_ptr<const CheckedOperator> unowned(std::shared_ptr<void>(), &op);
      const std::vector<ValueId> outputs =
          Expand(net_, graph_, *this, unowned, specs.inputs, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        Value& value = graph_.values[outputs[i]];
        value.blob = op.outputs[i];
        value.op = op.index;
        specs.outputs.push_back(value.spec);
        written_[op.outputs[i]] = outputs[i];
      }
      return true;
    } catch (const ValuesNotKnownYet&) {
      if (op.index == graph_.begin) {
        Fail(net_.Message(op.index, specs.inputs,
                          "a shape depends on values that the operator itself computes"));
      }
      DropNodesFrom(nodes);
      return false;
    } catch (...) {
      net_.Rethrow(op.index, specs.inputs);
    }
  }

  void DropNodesFrom(size_t first) override {
    for (const Node& node : std::span(graph_.nodes).subspan(first)) {
      if (!node.is<Transfer>()) continue;
      std::erase_if(transfers_, [&](const auto& entry) { return entry.second == node.outputs[0]; });
    }
    graph_.nodes.resize(first);
    evaluated_ = std::min(evaluated_, first);
  }

  Graph::Assumption& Assume(BlobId blob) {
    const auto [entry, is_new] = assumed_.emplace(blob, graph_.assumptions.size());
    if (is_new) {
      const Blob& found = blobs_.Read(blob);
      if (found.empty()) Fail("the blob ", Quoted(net_.name(blob)), kNotWrittenOnThisPath);
      if (!found.is_tensor()) Fail("the blob ", Quoted(net_.name(blob)), " does not hold a tensor");
      graph_.assumptions.push_back({blob, found.tensor().spec(), blobs_.SteadinessOf(blob)});
    }
    return graph_.assumptions[entry->second];
  }

  TensorSpec SpecOf(BlobId blob) {
    const auto found = written_.find(blob);
    return found != written_.end() ? graph_.values[found->second].spec : Assume(blob).spec;
  }

  Tensor ValuesOfBlob(BlobId blob) {
    const auto found = written_.find(blob);
    if (found != written_.end()) return ValuesOf(found->second);
    return Assume(blob).values = blobs_.ReadValues(blob).Clone();
  }

  Tensor ValuesOf(ValueId id) override {
    const Value& value = graph_.values[id];
    // A view that only renames a blob, or reads its bits as another dtype, counts as the blob.
    if (const Value& root = graph_.root(id); root.source == Value::Source::kBlob &&
                                             value.spec.shape == root.spec.shape &&
                                             value.strides == root.strides && value.offset == 0) {
      const Tensor values = Assume(root.blob).values = blobs_.ReadValues(root.blob).Clone();
      return values.View(value.spec, {});
    }
    EvaluatePending();
    Tensor known = graph_.Known(id);
    if (!known.defined()) throw ValuesNotKnownYet();
    return known;
  }

  // Works out the arithmetic on shapes and other small constants that has been added so far.
  void EvaluatePending() {
    const auto is_known = [&](ValueId id) { return graph_.root(id).known.defined(); };
    const auto is_small = [&](ValueId id) {
      return graph_.values[id].spec.size() <= kMaxKnownElements;
    };
    for (; evaluated_ < graph_.nodes.size(); ++evaluated_) {
      const Node& node = graph_.nodes[evaluated_];
      if (node.left_alone || !std::ranges::all_of(node.inputs, is_known) ||
          !std::ranges::all_of(node.inputs, is_small) ||
          !std::ranges::all_of(node.outputs, is_small) ||
          (node.is<Loop>() && NumElements(node.loop().domain) > kMaxKnownElements)) {
        continue;
      }
      try {
        EvaluateNode(net_, graph_, node);
      } catch (const std::exception&) {
        continue;  // The run reports it, with the operator, if anything needs the result.
      }
    }
  }

  ValueId ValueOf(BlobId blob, Device device) {
    if (const auto found = written_.find(blob); found != written_.end()) {
      return OnDevice(found->second, device);
    }
    const auto [entry, is_new] = feeds_.emplace(std::pair{blob, device}, 0);
    if (!is_new) return entry->second;
    const Tensor& tensor = blobs_.Read(blob).tensor();
    return entry->second =
               graph_.AddRoot({.spec = tensor.spec(),
                               .device = device,
                               .strides = tensor.device() == device ? tensor.strides() : Strides{},
                               .blob = blob,
                               .source = Value::Source::kBlob,
                               .steadiness = net_.is_written(blob) ? Steadiness::kChanges
                                                                   : blobs_.SteadinessOf(blob),
                               .alignment = FeedAlignment(tensor, device)});
  }

  ValueId RunNumber(Device device) override {
    const auto [entry, is_new] = feeds_.emplace(std::pair{kNoBlob, device}, 0);
    if (!is_new) return entry->second;
    return entry->second = graph_.AddRoot(
               {.spec = {DType::kInt64}, .device = device, .source = Value::Source::kRunNumber});
  }

  ValueId OnDevice(ValueId id, Device device) override {
    const Device from = graph_.values[id].device;
    if (from == device) return id;
    const auto [entry, is_new] = transfers_.emplace(std::pair{id, device}, 0);
    if (!is_new) return entry->second;
    if (!graph_.values[id].is_contiguous()) id = graph_.AddCopy(id, graph_.nodes);
    entry->second = graph_.AddRootLike(id, device);
    graph_.nodes.push_back({.device = device.is_cpu() ? from : device,
                            .inputs = {id},
                            .outputs = {entry->second},
                            .work = Transfer{}});
    return entry->second;
  }

  const CheckedNet& net_;
  BlobReader& blobs_;
  Graph graph_;
  std::unordered_map<BlobId, ValueId> written_;
  std::unordered_map<BlobId, size_t> assumed_;
  std::map<std::pair<BlobId, Device>, ValueId> feeds_;
  std::map<std::pair<ValueId, Device>, ValueId> transfers_;
  size_t evaluated_ = 0;
};

}  // namespace

Graph BuildGraph(const CheckedNet& net, int begin, const std::vector<bool>& kept,
                 BlobReader& blobs) {
  return Builder(net, begin, blobs).Build(kept);
}

}  // namespace doppio
