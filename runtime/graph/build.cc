#include "doppio/runtime/graph/build.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/fingerprint.h"
#include "doppio/runtime/graph/operator_context.h"
#include "doppio/runtime/graph/prepare.h"

namespace doppio {
namespace {

// Thrown through a schema's function that asks for values which only a run can tell.
struct ValuesNotKnownYet {};

class Builder final : GraphSources {
 public:
  Builder(const CheckedNet& net, int begin, BlobReader& blobs)
      : net_(net), blobs_(blobs), written_(net.num_blobs(), kNotWritten) {
    graph_.begin = graph_.end = begin;
  }

  Graph Build(const std::vector<bool>& kept, const Guessing& guessing) && {
    AddOperators(&Builder::TryToAdd);
    Guess(guessing);
    for (int index = graph_.begin; index < graph_.end; ++index) {
      const CheckedOperator& op = net_.operators()[index];
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        const BlobId blob = op.outputs[i];
        if (op.last_reader[i] >= graph_.end || (op.is_final[i] && kept[blob])) {
          graph_.outputs.push_back(
              {blob, written_[blob],
               kept[blob] && net_.is_state(blob) && graph_.end >= net_.state_end()});
        }
      }
    }
    if (net_.options().optimize) EvaluatePending();
    return std::move(graph_);
  }

  Graph Outline(const Guessing& guessing) && {
    AddOperators(&Builder::TryToOutline);
    if (Guess(guessing)) EvaluatePending();
    return std::move(graph_);
  }

 private:
  static constexpr ValueId kNotWritten = -1;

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

  struct Outlined {
    int op;
    std::vector<ValueId> outputs;
  };

  void AddOperators(bool (Builder::*try_to_add)(const CheckedOperator&)) {
    constexpr int kOperatorsAPoll = 512;
    while (graph_.end < net_.size() && (this->*try_to_add)(net_.operators()[graph_.end])) {
      if ((++graph_.end - graph_.begin) % kOperatorsAPoll == 0) net_.Poll();
    }
    graph_.specs.resize(graph_.end - graph_.begin);
  }

  bool Guess(const Guessing& guessing) {
    if (!guessing.is_allowed) return false;
    const auto finds_maximum = [](const Node& node) {
      return std::ranges::count(node.code(), Primitive::kRowMax, &Instruction::primitive) > 0;
    };
    const auto softmax = std::ranges::find_if(graph_.nodes, finds_maximum);
    if (std::none_of(softmax, graph_.nodes.end(), std::mem_fn(&Node::is<KernelWork>))) return false;
    bool has_guessed = false;
    for (Value& root : graph_.values) {
      if (root.source != Value::Source::kBlob || root.steadiness == Steadiness::kChanges ||
          root.spec.size() != 1 || !kFloatTypes.contains(root.spec.dtype) ||
          std::ranges::count(guessing.refuted, root.blob) > 0)
        continue;
      root.known = ReadValues(root.blob);
      has_guessed = Assume(root.blob).is_guess = true;
      evaluated_ = 0;
    }
    return has_guessed;
  }

  bool TryToOutline(const CheckedOperator& op) {
    if (op.is_dynamic()) return false;
    Digest digest;
    try {
      digest.Add(DigestOf(op));
      for (const BlobId blob : op.inputs)
        digest.Add(LookOf(blob, op.device), std::ranges::count(op.outputs, blob));
    } catch (const Error&) {
      return TryToAdd(op);  // It says what is wrong.
    }
    if (const Room* room = RoomFor(op)) digest.Add(room->axis, room->capacity);
    if (const auto twin = outlined_.find(digest.value()); twin != outlined_.end()) {
      graph_.specs.push_back({.twin = twin->second.op});
      for (size_t i = 0; i < op.outputs.size(); ++i)
        written_[op.outputs[i]] = twin->second.outputs[i];
      return true;
    }
    has_read_a_blob_ = false;
    if (!TryToAdd(op)) return false;
    EvaluatePending();
    Outlined outlined = {op.index, {}};
    for (const BlobId blob : op.outputs) {
      const Value& root = graph_.root(outlined.outputs.emplace_back(written_[blob]));
      // A later operator may ask for the elements of a view of this blob, and not of a twin's.
      has_read_a_blob_ |=
          root.source == Value::Source::kBlob && root.spec.size() <= kMaxKnownElements;
    }
    if (!has_read_a_blob_) outlined_.emplace(digest.value(), std::move(outlined));
    return true;
  }

  uint64_t LookOf(BlobId blob, Device device) {
    if (written_[blob] == kNotWritten) Assume(blob);
    const ValueId id = written_[blob] != kNotWritten ? written_[blob] : ValueOf(blob, device);
    looks_.resize(graph_.values.size());
    if (looks_[id] == 0) {
      const Tensor& known = graph_.root(id).known;
      looks_[id] = DigestOf(graph_, id, known.defined() ? DigestOf(known) : 0);
    }
    return looks_[id];
  }

  // That of the operator's first input, if it is for the operator's first output.
  const Room* RoomFor(const CheckedOperator& op) {
    if (op.inputs.empty() || op.outputs.empty() || !op.is_final[0] ||
        written_[op.inputs[0]] != kNotWritten)
      return nullptr;
    const Room& room = Assume(op.inputs[0]).room;
    return room.output == op.outputs[0] ? &room : nullptr;
  }

  // Lays a concatenation that has just been added over the blob that it begins with.
  void TryToAppend(const CheckedOperator& op, ValueId result) {
    const Room* room = RoomFor(op);
    if (room == nullptr || graph_.nodes.empty() || !net_.options().optimize) return;
    const Node& node = graph_.nodes.back();
    if (!node.is<Concatenation>() || node.axis() != room->axis || node.outputs[0] != result) return;
    const Value& first = graph_.values[node.inputs[0]];
    Value& whole = graph_.values[result];
    if (first.source != Value::Source::kBlob || first.blob != op.inputs[0] ||
        blobs_.Read(first.blob).tensor().device() != whole.device ||
        whole.spec.shape[room->axis] > room->capacity)
      return;
    whole.strides = first.strides;
    whole.appends_to = first.blob;
  }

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
      if (!outputs.empty()) TryToAppend(op, outputs[0]);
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
    if (!assumed_.contains(blob)) {
      const Blob& found = blobs_.Read(blob);
      if (found.empty()) Fail("the blob ", Quoted(net_.name(blob)), kNotWrittenOnThisPath);
      if (!found.is_tensor()) Fail("the blob ", Quoted(net_.name(blob)), " does not hold a tensor");
      assumed_[blob] = graph_.assumptions.size();
      graph_.assumptions.push_back(
          {blob, found.tensor().spec(), blobs_.SteadinessOf(blob), blobs_.RoomOf(blob)});
    }
    return graph_.assumptions[assumed_[blob]];
  }

  TensorSpec SpecOf(BlobId blob) {
    return written_[blob] != kNotWritten ? graph_.values[written_[blob]].spec : Assume(blob).spec;
  }

  Tensor ValuesOfBlob(BlobId blob) {
    return written_[blob] != kNotWritten ? ValuesOf(written_[blob]) : ReadValues(blob);
  }

  Tensor ReadValues(BlobId blob) {
    has_read_a_blob_ = true;
    return Assume(blob).values = blobs_.ReadValues(blob).Clone();
  }

  Tensor ValuesOf(ValueId id) override {
    const Value& value = graph_.values[id];
    // A view that only renames a blob, or reads its bits as another dtype, counts as the blob.
    if (const Value& root = graph_.root(id); root.source == Value::Source::kBlob &&
                                             value.spec.shape == root.spec.shape &&
                                             value.strides == root.strides && value.offset == 0) {
      return ReadValues(root.blob).View(value.spec, {});
    }
    Tensor known = KnownValuesOf(id);
    if (!known.defined()) throw ValuesNotKnownYet();
    return known;
  }

  Tensor KnownValuesOf(ValueId id) override {
    EvaluatePending();
    return graph_.Known(id);
  }

  // Works out the arithmetic on shapes and other small constants that has been added so far.
  void EvaluatePending() {
    const auto is_known = [&](ValueId id) { return graph_.root(id).known.defined(); };
    const auto is_small = [&](ValueId id) {
      return graph_.values[id].spec.size() <= kMaxKnownElements;
    };
    for (; evaluated_ < graph_.nodes.size(); ++evaluated_) {
      const Node& node = graph_.nodes[evaluated_];
      if (node.left_alone || std::ranges::any_of(node.outputs, is_known) ||
          !std::ranges::all_of(node.inputs, is_known) ||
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
    if (written_[blob] != kNotWritten) return OnDevice(written_[blob], device);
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
  std::vector<ValueId> written_;  // By blob.
  std::unordered_map<BlobId, size_t> assumed_;
  std::map<std::pair<BlobId, Device>, ValueId> feeds_;
  std::map<std::pair<ValueId, Device>, ValueId> transfers_;
  size_t evaluated_ = 0;

  // For an outline.
  std::unordered_map<uint64_t, Outlined> outlined_;
  std::vector<uint64_t> looks_;  // By value.
  bool has_read_a_blob_ = false;
};

}  // namespace

Graph BuildGraph(const CheckedNet& net, int begin, const std::vector<bool>& kept, BlobReader& blobs,
                 const Guessing& guessing) {
  return Builder(net, begin, blobs).Build(kept, guessing);
}

Graph BuildOutline(const CheckedNet& net, int begin, BlobReader& blobs, const Guessing& guessing) {
  return Builder(net, begin, blobs).Outline(guessing);
}

}  // namespace doppio
