#include "doppio/runtime/training/checkpoints.h"

#include <algorithm>
#include <map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/io/blob_db.h"
#include "doppio/runtime/io/plan_state.h"
#include "doppio/runtime/training/checkpoint_pattern.h"
#include "doppio/runtime/training/file_operators.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

CheckpointPattern PatternOf(const Operator& op) {
  return CheckpointPattern(op.ArgumentOr<std::string>("db"));
}

std::vector<io::NamedBlob> ListedBlobs(const DueCheckpoint& due) {
  std::vector<io::NamedBlob> blobs;
  for (std::string& name : SavedNames(due.net->net().operators[due.op])) {
    blobs.emplace_back(std::move(name), due.inputs[blobs.size()]);
  }
  return blobs;
}

fs::path Write(const DueCheckpoint& due, const std::vector<io::NamedBlob>& blobs) {
  const Operator& op = due.net->net().operators[due.op];
  try {
    fs::path file = PatternOf(op).Format(CountIn(due.inputs[0]).value_or(0));
    if (IsFirstRank()) io::SaveBlobs(blobs, file, ChunkSizeOf(op));
    return file;
  } catch (...) {
    due.net->Rethrow(due.op, {});
  }
}

// Memory that someone holds is never written, so the same memory means the same value.
bool IsSameTensor(const Blob& a, const Blob& b) {
  return a.is_tensor() && b.is_tensor() && a.tensor().raw_data() == b.tensor().raw_data() &&
         a.tensor().spec() == b.tensor().spec() && a.tensor().strides() == b.tensor().strides();
}

// Lists the scope's blobs in the state, and adds to the file those that it does not hold yet.
void AddScope(const DueCheckpoint& due, StepTree& tree, int scope, io::SavedState& state,
              std::vector<io::NamedBlob>& file) {
  const Strings& inputs = due.net->net().operators[due.op].inputs;
  std::map<std::string_view, size_t> listed;
  for (size_t i = 0; i < inputs.size(); ++i) listed.emplace(inputs[i], i);
  BlobStore& store = *tree.scopes()[scope].store;
  for (const std::string& name : store.Names()) {
    if (!tree.IsNeeded(name)) continue;
    const Blob& blob = store.Find(name)->blob;
    if (blob.holds<io::RowReader>()) {
      io::RowReader& reader = *blob.object<io::RowReader>();
      state.readers.push_back({name, scope, reader.rows_read(), reader.source().db});
    } else if (tree.MayChange(name)) {
      if (!io::CanSave(blob)) {
        Fail(due.net->Message(due.op, {},
                              "a resumed run would lack " + Quoted(name) +
                                  ", an object that no file can hold; keep it in a tensor, or in "
                                  "the state of an operator that saves it"));
      }
      const auto found = listed.find(name);
      const bool is_listed =
          found != listed.end() && IsSameTensor(file[found->second].second, blob);
      if (!is_listed) file.emplace_back(StrCat(io::kReservedPrefix, state.blobs.size()), blob);
      state.blobs.push_back(
          {name, scope, (is_listed ? file[found->second] : file.back()).first,
           blob.is_tensor() && blob.tensor().dtype() == DType::kBFloat16,
           scope == 0 && tree.first_specs.contains(name) ? tree.first_specs[name] : ""});
    }
  }
}

void AddOperators(StepTree& tree, io::SavedState& state) {
  RequireSavableOperators(tree);
  for (int net = 0; net < std::ssize(tree.nets()); ++net) {
    for (const CheckedOperator& op : tree.nets()[net].checked().operators()) {
      if (op.state != nullptr && op.schema->save_state)
        state.operators.push_back(
            {net, op.index, op.def->type, op.schema->save_state(op.state.get())});
    }
  }
}

std::optional<DueCheckpoint> WithInputs(const CheckedNet& net, int op, Scope& scope) {
  DueCheckpoint due = {&net, op};
  for (const std::string& name : net.net().operators[op].inputs) {
    Scope* owner = scope.OwnerOf(name);
    if (owner == nullptr) return std::nullopt;
    due.inputs.push_back(owner->store->Find(name)->blob);
  }
  return CountIn(due.inputs[0]) ? std::optional(std::move(due)) : std::nullopt;
}

}  // namespace

fs::path WriteCheckpoint(const DueCheckpoint& due, StepTree& tree, int64_t nets_run) {
  io::SavedState state = {nets_run, tree.run_start, tree.last_start};
  AddOperators(tree, state);
  for (const RunningStep& step : tree.steps()) {
    state.steps.push_back({step.name, step.parts(), step.iteration, step.next_part, step.stopped});
  }
  for (PlanNet& net : tree.nets()) state.run_numbers.push_back(*net.session().run_number());
  std::vector<io::NamedBlob> blobs = ListedBlobs(due);
  for (int scope = 0; scope < std::ssize(tree.scopes()); ++scope) {
    AddScope(due, tree, scope, state, blobs);
  }
  // Last, so that a file which was cut between two records has none.
  blobs.emplace_back(io::kStateKey, std::make_shared<std::string>(io::EncodeState(state)));
  return Write(due, blobs);
}

void WriteInputsOnly(const DueCheckpoint& due) { Write(due, ListedBlobs(due)); }

std::optional<DueCheckpoint> CheckpointForAStop(StepTree& tree) {
  std::vector<StepTree::NetInScope> uses = tree.uses();
  std::ranges::stable_sort(uses, std::greater(), [](const auto& use) { return use.net->last_run; });
  for (const auto& [net, scope] : uses) {
    for (const CheckedOperator& op : net->checked().operators()) {
      if (op.def->type != "Checkpoint") continue;
      if (auto due = WithInputs(net->checked(), op.index, *scope)) return due;
    }
  }
  return std::nullopt;
}

void RequireSavableOperators(StepTree& tree) {
  if (!tree.Has("Checkpoint")) return;
  for (const PlanNet& net : tree.nets()) {
    for (const CheckedOperator& op : net.checked().operators()) {
      if (op.jump || !(op.schema->loses_state || op.has_stateful_part)) continue;
      Fail(net.checked().Message(
          op.index, {},
          op.has_stateful_part
              ? "a checkpoint cannot hold the state of an operator inside another; put that one in "
                "the net"
              : "a resumed run would lack its state; say in its schema how to save that, with "
                "Stateful<T>(save, restore), or that it has none, with HasEffect()"));
    }
  }
}

}  // namespace doppio
