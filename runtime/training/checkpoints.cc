#include "doppio/runtime/training/checkpoints.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/io/blob_db.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/plan_state.h"
#include "doppio/runtime/training/checkpoint_pattern.h"
#include "doppio/runtime/training/file_operators.h"
#include "doppio/runtime/training_files.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using Blobs = std::map<std::string, Blob>;

std::string StateKey() { return StrCat(io::kReservedPrefix, "state"); }

CheckpointPattern PatternOf(const Operator& op) {
  return CheckpointPattern(ArgumentOr<std::string>(op, "db"));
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
    } else if (tree.MayChange(name) && !io::CanSave(blob)) {
      due.net->WarnOnce(due.op, "a resumed run will lack " + Quoted(name) + ", which is no tensor");
    } else if (tree.MayChange(name)) {
      const auto found = listed.find(name);
      const bool is_listed =
          found != listed.end() && IsSameTensor(file[found->second].second, blob);
      if (!is_listed) file.emplace_back(StrCat(io::kReservedPrefix, state.blobs.size()), blob);
      state.blobs.push_back({name, scope, (is_listed ? file[found->second] : file.back()).first,
                             blob.is_tensor() && blob.tensor().dtype() == DType::kBFloat16});
    }
  }
}

// The patterns of the plan's Checkpoint operators.
std::set<std::string> Patterns(StepTree& tree) {
  std::set<std::string> patterns;
  for (const PlanNet& net : tree.nets()) {
    for (const Operator& op : net.checked().net().operators) {
      if (op.type == "Checkpoint") patterns.insert(ArgumentOr<std::string>(op, "db"));
    }
  }
  return patterns;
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

io::SavedState StateIn(const Blobs& blobs, const fs::path& file) {
  return io::At(file.native(), [&] {
    const auto found = blobs.find(StateKey());
    Require(found != blobs.end() && found->second.holds<std::string>(),
            "it holds no position in a plan: it was cut short, or Caffe2 or a lone net wrote it; ",
            "Load can read its blobs");
    return io::DecodeState(*found->second.object<std::string>());
  });
}

io::SavedState ReadState(const fs::path& file) {
  const std::string key = StateKey();
  return StateIn(io::LoadBlobs(file, [&](const std::string& name) { return name == key; }), file);
}

Blob BlobOf(const io::SavedState::Blob& saved, const Blobs& blobs) {
  Require(blobs.contains(saved.key), "it lacks the blob ", Quoted(saved.name));
  const Blob& blob = blobs.at(saved.key);
  return saved.is_bfloat16 ? blob.tensor().Cast(DType::kBFloat16) : blob;
}

// `num_iter` may have changed, so that a run can be made longer.
void RequireSamePlan(const io::SavedState& state, StepTree& tree) {
  const auto fits = [](const io::SavedState::Step& saved, const Step& step) {
    return saved.name == step.name && saved.parts == step.parts() && saved.iteration >= 0 &&
           saved.iteration < INT64_MAX / 2 && saved.next_part >= 0 &&
           saved.next_part < std::max(saved.parts, 1);
  };
  const auto has_scope = [&](const auto& entry) {
    return entry.scope >= 0 && entry.scope < std::ssize(tree.scopes());
  };
  Require(std::ranges::equal(state.steps, tree.steps(), fits) &&
              state.run_numbers.size() == tree.nets().size() &&
              std::ranges::all_of(state.blobs, has_scope) &&
              std::ranges::all_of(state.readers, has_scope),
          "a plan with other steps wrote it; to take only its blobs, read it with Load");
}

// The data set and the shard are as the workspace or the plan has them now, so that the data may
// have moved. The saved name of the file only chooses among several.
Blob Reopen(const io::SavedState::Reader& saved, StepTree& tree) {
  std::vector<io::RowSource> sources;
  const Slot* slot = tree.scopes()[saved.scope].store->Find(saved.name);
  if (slot != nullptr && slot->blob.holds<io::RowReader>()) {
    sources.push_back(slot->blob.object<io::RowReader>()->source());
  }
  for (const PlanNet& net : tree.nets()) {
    for (const Operator& op : net.checked().net().operators) {
      if (op.type == "CreateDB" && op.outputs[0] == saved.name) sources.push_back(RowSourceOf(op));
    }
  }
  Require(!sources.empty(), "no CreateDB makes its reader ", Quoted(saved.name));
  const auto same = std::ranges::find(sources, saved.source, &io::RowSource::db);
  auto reader = std::make_shared<io::RowReader>(same != sources.end() ? *same : sources.front());
  reader->Seek(saved.rows_read);
  return reader;
}

}  // namespace

fs::path WriteCheckpoint(const DueCheckpoint& due, StepTree& tree, int64_t nets_run) {
  io::SavedState state = {.nets_run = nets_run};
  for (const Step& step : tree.steps()) {
    state.steps.push_back({step.name, step.parts(), step.iteration, step.next_part, step.stopped});
  }
  for (PlanNet& net : tree.nets()) state.run_numbers.push_back(*net.session().run_number());
  std::vector<io::NamedBlob> blobs = ListedBlobs(due);
  for (int scope = 0; scope < std::ssize(tree.scopes()); ++scope) {
    AddScope(due, tree, scope, state, blobs);
  }
  // Last, so that a file which was cut between two records has none.
  blobs.emplace_back(StateKey(), std::make_shared<std::string>(io::EncodeState(state)));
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

std::optional<fs::path> NewestCheckpoint(StepTree& tree) {
  const std::set<std::string> patterns = Patterns(tree);
  Require(!patterns.empty(), tree.file(), tree.file().empty() ? "" : ": ",
          "the plan cannot resume, since it has no Checkpoint operator");
  std::map<int64_t, fs::path> by_nets_run;
  for (const std::string& pattern : patterns) {
    if (const auto file = CheckpointPattern(pattern).Newest()) {
      by_nets_run[ReadState(*file).nets_run] = *file;
    }
  }
  return by_nets_run.empty() ? std::nullopt : std::optional(by_nets_run.rbegin()->second);
}

void WarnOfOlderCheckpoints(StepTree& tree) {
  for (const std::string& pattern : Patterns(tree)) {
    if (const auto file = CheckpointPattern(pattern).Newest()) {
      Warn(file->native() + " is from an earlier run, and this one starts over; --resume goes on " +
           "from the file with the highest count");
    }
  }
}

int64_t Resume(const fs::path& file, StepTree& tree) {
  const io::SavedState state = ReadState(file);
  io::At(file.native(), [&] { RequireSamePlan(state, tree); });
  NameSet keys;
  for (const io::SavedState::Blob& blob : state.blobs) keys.insert(blob.key);
  const Blobs blobs =
      io::LoadBlobs(file, [&](const std::string& key) { return keys.contains(key); });

  std::vector<std::tuple<int, std::string, Blob>> restored;
  io::At(file.native(), [&] {
    for (const io::SavedState::Blob& saved : state.blobs) {
      restored.emplace_back(saved.scope, saved.name, BlobOf(saved, blobs));
    }
    for (const io::SavedState::Reader& saved : state.readers) {
      restored.emplace_back(saved.scope, saved.name, Reopen(saved, tree));
    }
  });

  for (auto& [scope, name, blob] : restored) {
    BlobStore& store = *tree.scopes()[scope].store;
    store.Own(name).Set(std::move(blob));
    store.Touch();
  }
  for (size_t i = 0; i < state.steps.size(); ++i) {
    Step& step = tree.steps()[i];
    step.iteration = state.steps[i].iteration;
    step.next_part = state.steps[i].next_part;
    step.stopped = state.steps[i].stopped;
  }
  for (size_t i = 0; i < state.run_numbers.size(); ++i) {
    tree.nets()[i].session().run_number() = state.run_numbers[i];
  }
  return state.nets_run;
}

void LoadCheckpoint(const fs::path& file, Workspace& workspace) {
  const Blobs blobs =
      io::LoadBlobs(file, [](const std::string&) { return true; }, io::Readers::kLeaveOut);
  Blobs named = blobs;
  std::erase_if(named,
                [](const auto& entry) { return entry.first.starts_with(io::kReservedPrefix); });
  if (blobs.contains(StateKey())) {
    for (const io::SavedState::Blob& saved : StateIn(blobs, file).blobs) {
      if (saved.scope == 0)
        named[saved.name] = io::At(file.native(), [&] { return BlobOf(saved, blobs); });
    }
  }
  for (auto& [name, blob] : named) workspace.Feed(name, std::move(blob));
}

}  // namespace doppio
