#include "doppio/runtime/training/rehearsal.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/executor/explain.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/training/checkpoint_pattern.h"
#include "doppio/runtime/training/file_operators.h"

namespace doppio {
namespace {

// Has a spec and a device, and no elements that could be read.
Tensor Placeholder(TensorSpec spec, Device device) {
  alignas(kAlignment) static constexpr char kNeverRead = 0;
  return Tensor::Borrow(&kNeverRead, std::move(spec), device);
}

bool AreAlike(const Blob& a, const Blob& b) {
  return a.is_tensor() ? b.is_tensor() && a.tensor().spec() == b.tensor().spec()
                       : !b.is_tensor() && a.empty() == b.empty();
}

// One run of a net on placeholders. An empty blob is one that only a run can tell.
class NetRehearsal final : BlobReader {
 public:
  NetRehearsal(const CheckedNet& net, const StepTree& tree, std::vector<Blob> blobs, bool explain)
      : net_(net), tree_(tree), blobs_(std::move(blobs)), explain_(explain) {
    kept_.assign(net.num_blobs(), net.options().keep_all);
    for (const BlobId blob : net.outputs()) kept_[blob] = true;
    for (BlobId blob = 0; blob < net.num_blobs(); ++blob) {
      kept_[blob] = net.is_written(blob) && (kept_[blob] || !blobs_[blob].empty());
    }
  }

  // Goes as far as the shapes are known.
  void Run() {
    while (next_ < net_.size() &&
           (net_.operators()[next_].is_dynamic() ? TryDynamic() : TryGraph())) {
    }
  }

  bool is_whole() const { return next_ == net_.size(); }
  std::vector<Blob> Results() const {
    std::vector<Blob> results = blobs_;
    for (int op = next_; op < net_.size(); ++op) {
      for (const BlobId blob : net_.operators()[op].outputs) results[blob] = {};
    }
    return results;
  }
  std::string Explanation() const {
    std::vector<const Executable*> executables(executables_.size());
    std::ranges::transform(executables_, executables.begin(),
                           [](const auto& executable) { return executable.get(); });
    return is_whole() && executables.empty()
               ? Counted(net_.size(), "operator") + ", run one by one\n"
               : Explain(net_, executables);
  }

 private:
  const Blob& Read(BlobId blob) const override {
    needs_a_run_ |= blobs_[blob].empty();
    return blobs_[blob];
  }
  Steadiness SteadinessOf(BlobId /*blob*/) const override { return Steadiness::kUnknown; }
  Tensor ReadValues(BlobId blob) override {
    needs_a_run_ |= tree_.MayChange(net_.name(blob));
    Require(!needs_a_run_, "only a run can tell its values");
    return blobs_[blob].tensor().To(kCpu).Contiguous();
  }

  bool TryGraph() {
    Graph graph;
    try {
      graph = BuildGraph(net_, next_, kept_, *this, {});
      if (explain_) {
        Graph rewritten = graph;
        RunPasses(net_, rewritten, Folding::kScalesAndShifts);
        executables_.push_back(Compile(net_, std::move(rewritten), kAlignment, nullptr));
      }
    } catch (const Error&) {
      if (needs_a_run_) return false;
      throw;
    }
    for (; next_ < graph.end; ++next_) {
      const CheckedOperator& op = net_.operators()[next_];
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        blobs_[op.outputs[i]] = Placeholder(graph.specs_of(next_).outputs[i], op.device);
      }
    }
    return true;
  }

  bool TryDynamic() {
    const CheckedOperator& op = net_.operators()[next_];
    const std::string& type = op.def->type;
    try {
      if (type == "CreateDB") {
        if (!TryToOpen(op)) return false;
      } else if (type == "TensorProtosDBInput" && blobs_[op.inputs[0]].holds<io::RowReader>()) {
        const io::RowReader::Batch batch = blobs_[op.inputs[0]].object<io::RowReader>()->Peek(
            op.def->ArgumentOr<int64_t>("batch_size"), op.def->outputs, ShareOf(*op.def));
        for (size_t i = 0; i < batch.size(); ++i) blobs_[op.outputs[i]] = batch[i];
      } else if (type != "Save" && type != "Checkpoint") {
        return false;
      }
    } catch (...) {
      net_.Rethrow(op.index, {});
    }
    ++next_;
    return true;
  }

  // The plan may have yet to save the file.
  bool TryToOpen(const CheckedOperator& op) {
    io::RowSource source = RowSourceOf(*op.def);
    std::error_code absent;
    if (tree_.Has("Save") && !std::filesystem::exists(source.db, absent)) return false;
    blobs_[op.outputs[0]] = std::make_shared<io::RowReader>(std::move(source));
    return true;
  }

  const CheckedNet& net_;
  const StepTree& tree_;
  std::vector<Blob> blobs_;
  const bool explain_;
  std::vector<bool> kept_;
  int next_ = 0;
  mutable bool needs_a_run_ = false;
  std::vector<std::shared_ptr<const Executable>> executables_;
};

void RequireWritableFiles(const CheckedNet& net) {
  if (!IsFirstRank()) return;
  for (const CheckedOperator& op : net.operators()) {
    try {
      if (op.def->type == "Save") RequireWritable(op.def->ArgumentOr<std::string>("db"));
      if (op.def->type != "Checkpoint") continue;
      const CheckpointPattern pattern(op.def->ArgumentOr<std::string>("db"));
      if (pattern.Format(0).parent_path() == pattern.Format(1).parent_path()) {
        RequireWritable(pattern.Format(0));
      }
    } catch (...) {
      net.Rethrow(op.index, {});
    }
  }
}

class PlanRehearsal {
 public:
  PlanRehearsal(StepTree& tree, bool explain) : tree_(tree), explain_(explain) {
    tree.first_specs.clear();
    BlobStore& store = *tree.root().scope->store;
    for (const std::string& name : store.Names()) {
      NoteSpec(tree.root().scope, name, blobs_[tree.root().scope][name] = store.Find(name)->blob);
    }
  }

  Rehearsal Run(const Strings& watched) && {
    for (const PlanNet& net : tree_.nets()) RequireWritableFiles(net.checked());
    for (const RunningStep* step : tree_.root().substeps) Visit(*step, false, "");
    for (const std::string& name : tree_.options().outputs) {
      RequireBlob(tree_.file().empty() ? "the plan" : tree_.file(), *tree_.root().scope,
                  "the output", name);
    }
    for (const std::string& name : watched) {
      if (tree_.MayChange(name)) continue;
      RequireBlob("--watch", *tree_.root().scope, "the blob", name);
    }
    result_.explanation += net_explanations_;
    tree_.reshapes_blobs = reshapes_ > 0 || !result_.is_whole;
    return std::move(result_);
  }

 private:
  // `may_be_skipped`: whether the step runs at all depends on data, so a wrong shape may be
  // harmless.
  void Visit(const RunningStep& step, bool may_be_skipped, const std::string& indent) {
    if (explain_) result_.explanation += indent + Describe(step) + '\n';
    const size_t first_write = writes_.size();
    const int reshapes = reshapes_;
    bool is_optional = may_be_skipped || step.iterations == 0;
    if (step.criteria != nullptr) {
      Visit(*step.criteria, step, is_optional);
      is_optional = true;
    }
    for (const PlanNet* net : step.nets) {
      Visit(*net, step, is_optional);
      is_optional |= !step.stop_blob.empty();
    }
    for (const RunningStep* substep : step.substeps) {
      if (!substep->is_copy) Visit(*substep, is_optional, indent + "  ");
      is_optional |= !step.stop_blob.empty() && !step.is_concurrent;
    }
    // If a shape changed in one iteration, there is no telling what more of them do.
    if (reshapes_ != reshapes && (step.iterations != 1 || step.is_concurrent)) {
      for (Blob* blob : std::span(writes_).subspan(first_write)) *blob = {};
      result_.is_whole = false;
    }
    for (const RunningStep* report : step.reports)
      Visit(*report, may_be_skipped, indent + "  report: ");
    CheckFlags(step);
  }

  void CheckFlags(const RunningStep& step) {
    const std::string& name = step.criteria != nullptr
                                  ? step.criteria->checked().net().external_outputs[0]
                                  : step.stop_blob;
    if (name.empty()) return;
    RequireBlob(step.place, *step.scope, "its should_stop_blob", name);
    if (const Blob* blob = Find(step.scope, name); blob != nullptr && !blob->empty()) {
      RequireFlag(step, name, *blob);
    }
  }

  void Visit(const PlanNet& plan_net, const RunningStep& step, bool may_be_skipped) {
    const CheckedNet& net = plan_net.checked();
    const bool explains = explain_ && explained_.insert(plan_net.name()).second;
    std::vector<Blob> inputs(net.num_blobs());
    for (BlobId blob = 0; blob < net.num_blobs(); ++blob) {
      if (const Blob* found = Find(step.scope, net.name(blob))) inputs[blob] = *found;
    }
    NetRehearsal run(net, tree_, std::move(inputs), explains);
    bool has_feeds = false;
    try {
      RequireFeeds(net, step.scope);
      has_feeds = true;
      run.Run();
    } catch (const Error& error) {
      Require(has_feeds && may_be_skipped, error.what(), "\nin the net ", Quoted(plan_net.name()),
              " of step ", Quoted(step.name));
    }
    if (explains)
      net_explanations_ += "\nnet " + Quoted(plan_net.name()) + ": " + run.Explanation();
    result_.is_whole &= run.is_whole();
    if (plan_net.loads_any_blob()) ForgetAll();
    std::vector<Blob> results = run.Results();
    for (BlobId blob = 0; blob < net.num_blobs(); ++blob) {
      if (net.is_written(blob)) Write(step.scope, net.name(blob), results[blob], may_be_skipped);
    }
  }

  void Write(Scope* scope, const std::string& name, const Blob& value, bool may_be_skipped) {
    if (value.holds<io::RowReader>()) result_.readers.push_back(value);
    Blob* blob = Find(scope, name);
    const bool is_reshaped = blob != nullptr && !AreAlike(*blob, value) && tree_.IsNeeded(name);
    if (blob == nullptr) {
      blob = &blobs_[scope][name];
      NoteSpec(scope, name, value);
    }
    *blob = is_reshaped && may_be_skipped ? Blob() : value;
    reshapes_ += is_reshaped ? 1 : 0;
    writes_.push_back(blob);
  }

  void NoteSpec(const Scope* scope, const std::string& name, const Blob& blob) {
    if (scope == tree_.root().scope && blob.is_tensor())
      tree_.first_specs[name] = StrCat(blob.tensor().spec());
  }

  void ForgetAll() {
    has_loaded_any_blob_ = true;
    for (auto& [scope, blobs] : blobs_) {
      for (auto& [name, blob] : blobs) blob = {};
    }
  }

  void RequireFeeds(const CheckedNet& net, Scope* scope) {
    std::vector<BlobId> missing = net.feeds();
    std::erase_if(missing, [&](BlobId blob) { return Find(scope, net.name(blob)) != nullptr; });
    if (!missing.empty() && !has_loaded_any_blob_) net.FailMissing(missing, Names(scope));
  }

  void RequireBlob(const std::string& place, Scope& scope, const char* what,
                   const std::string& name) {
    if (has_loaded_any_blob_ || Find(&scope, name) != nullptr) return;
    Fail(place, ": ", what, ' ', Quoted(name), " is neither fed nor written by a net that has run",
         tree_.MayChange(name) ? " by then, outside a step with create_workspace"
                               : DidYouMean(name, Names(&scope)));
  }

  Blob* Find(Scope* scope, const std::string& name) {
    for (; scope != nullptr; scope = scope->parent) {
      auto& blobs = blobs_[scope];
      if (const auto found = blobs.find(name); found != blobs.end()) return &found->second;
    }
    return nullptr;
  }

  Strings Names(Scope* scope) {
    Strings names;
    for (; scope != nullptr; scope = scope->parent) {
      for (const auto& entry : blobs_[scope]) names.push_back(entry.first);
    }
    std::ranges::sort(names);
    return names;
  }

  StepTree& tree_;
  const bool explain_;
  std::map<const Scope*, std::unordered_map<std::string, Blob>> blobs_;
  std::vector<Blob*> writes_;
  int reshapes_ = 0;
  bool has_loaded_any_blob_ = false;
  NameSet explained_;
  std::string net_explanations_;
  Rehearsal result_;
};

}  // namespace

Rehearsal Rehearse(StepTree& tree, const Strings& watched, bool explain) {
  return PlanRehearsal(tree, explain).Run(watched);
}

}  // namespace doppio
