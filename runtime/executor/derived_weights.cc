#include "doppio/runtime/executor/derived_weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "doppio/core/backend/evaluate.h"
#include "doppio/runtime/graph/prepare.h"

#include "doppio/core/tensor/mapped.h"

namespace doppio {
namespace {

// Returns false after kUnsafeFold.
bool RunNow(const CheckedNet& net, const Graph& graph, const Node& node,
            const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  if (node.is<Concatenation>()) CopyInTurn(inputs, node.axis(), outputs[0]);
  if (node.is<Concatenation>() ||
      std::ranges::all_of(outputs, [](const Tensor& output) { return output.size() == 0; }))
    return true;
  const DeviceScope scope(node.device);
  Reservations reservations(node.device, net.options().threads);
  const int32_t status =
      RunKernel(PrepareNode(net, graph, node, reservations), reservations, inputs, outputs);
  if (status != 0 && status != kUnsafeFold) Fail(net.FaultOf(status).second);
  return status == 0;
}

Tensor Derive(const CheckedNet& net, const Graph& graph, const BlobTable& blobs) {
  std::map<ValueId, Tensor> roots;
  for (const Value& value : graph.values) {
    if (value.source == Value::Source::kBlob)
      roots[value.root] = blobs.Read(value.blob).tensor().To(value.device);
  }
  for (const Node& node : graph.nodes) {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    for (const ValueId id : node.inputs) {
      const Value& value = graph.values[id];
      if (!roots.contains(value.root)) roots[value.root] = ConstantOnDevice(graph.root(id));
      inputs.push_back(roots[value.root].View(value.spec, value.strides, value.offset));
    }
    outputs.reserve(node.outputs.size());
    for (const ValueId id : node.outputs)
      outputs.push_back(roots[id] = AllocateRoot(graph.values[id], node.device));
    if (!RunNow(net, graph, node, inputs, outputs)) return {};
  }
  for (const Value& value : graph.values) {
    if (value.source == Value::Source::kBlob) ReleasePages(blobs.Read(value.blob).tensor());
  }
  return roots.at(graph.outputs[0].value);
}

}  // namespace

const Tensor& DerivedWeights::Handle::Get(const CheckedNet& net, const Graph& graph,
                                          const Graph::Derivation& derivation,
                                          const BlobTable& blobs, DeviceQueues& queues) {
  const auto version = [&](ValueId id) {
    const Slot& slot = blobs.slot(graph.values[id].blob);
    return std::pair(slot.id, slot.version);
  };
  const auto is_current = [&](const Result* result) {
    return result != nullptr && result->is_valid &&
           std::ranges::equal(result->versions, derivation.blobs, {}, {}, version);
  };
  if (is_current(result_.get())) return result_->tensor;

  if (result_ == nullptr) {
    const std::lock_guard lock(entry_->mutex);
    if (is_current(entry_->result.get())) return (result_ = entry_->result)->tensor;
  }
  queues.Wait();  // Queued work may still read the old result, or write the blobs.
  result_ = nullptr;
  const std::lock_guard lock(entry_->mutex);
  if (is_current(entry_->result.get())) return (result_ = entry_->result)->tensor;
  // What a Predictor's caller passes in place of a weight is for that call alone.
  const bool is_shared = std::ranges::none_of(derivation.blobs, [&](ValueId id) {
    return blobs.SteadinessOf(graph.values[id].blob) == Steadiness::kChanges;
  });
  // Idle executables still point to the old result, and must not keep its memory.
  if (is_shared && entry_->result != nullptr) *entry_->result = {};
  auto result = std::make_shared<Result>();
  result->tensor = Derive(net, *derivation.recipe, blobs);
  result->is_valid = true;
  for (const ValueId id : derivation.blobs) result->versions.push_back(version(id));
  if (is_shared) entry_->result = result;
  return (result_ = std::move(result))->tensor;
}

DerivedWeights::Handle DerivedWeights::Find(const Graph::Derivation& derivation) {
  const uint64_t key = derivation.key;
  const std::lock_guard lock(mutex_);
  if (entries_.size() > next_sweep_) {
    std::erase_if(entries_, [](const auto& known) { return known.second.expired(); });
    next_sweep_ = 2 * entries_.size();
  }
  std::shared_ptr<Entry> entry = entries_[key].lock();
  if (entry == nullptr) entries_[key] = entry = std::make_shared<Entry>();
  return Handle(std::move(entry));
}

void DerivedWeights::KeepForGood() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, entry] : entries_) kept_.push_back(entry.lock());
}

std::vector<BlobId> OnlyDerivedFrom(const CheckedNet& net, const Graph& graph,
                                    const BlobReader& blobs) {
  std::set<BlobId> candidates;
  std::set<BlobId> needed(net.outputs().begin(), net.outputs().end());
  for (const Graph::Derivation& derivation : graph.derivations) {
    const bool is_steady = std::ranges::all_of(derivation.blobs, [&](ValueId id) {
      return blobs.SteadinessOf(graph.values[id].blob) == Steadiness::kSteady;
    });
    for (const ValueId id : derivation.blobs) {
      const Value& value = graph.values[id];
      const bool is_filter = is_steady && value.spec.rank() > 1 &&
                             net.IsReadOnlyWithin(value.blob, graph.begin, graph.end);
      (is_filter ? candidates : needed).insert(value.blob);
    }
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (graph.root(input).source == Value::Source::kBlob) needed.insert(graph.root(input).blob);
    }
  }
  for (const Graph::Assumption& assumed : graph.assumptions) {
    if (assumed.values.defined()) needed.insert(assumed.blob);
  }
  std::vector<BlobId> filters;
  std::ranges::set_difference(candidates, needed, std::back_inserter(filters));
  return filters;
}

}  // namespace doppio
