#include "doppio/runtime/training/resume.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/io/blob_db.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/training/checkpoint_pattern.h"
#include "doppio/runtime/training/file_operators.h"
#include "doppio/runtime/training_files.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;
using Blobs = std::map<std::string, Blob>;

std::vector<const Operator*> OperatorsOf(StepTree& tree, std::string_view type) {
  std::vector<const Operator*> operators;
  for (const PlanNet& net : tree.nets()) {
    for (const Operator& op : net.checked().net().operators) {
      if (op.type == type) operators.push_back(&op);
    }
  }
  return operators;
}

io::SavedState ReadState(const fs::path& file) {
  if (std::optional<io::SavedState> state = io::LoadPlanState(file)) return std::move(*state);
  Fail(file.native(),
       ": it holds no position in a plan: it was cut short, or Caffe2 or a lone net ",
       "wrote it; Load can read its blobs");
}

// What the plan's Checkpoint operators have left.
struct EarlierFiles {
  EarlierFiles(StepTree& tree, bool must_resume) {
    std::set<std::string> patterns;
    for (const Operator* op : OperatorsOf(tree, "Checkpoint"))
      patterns.insert(op->ArgumentOr<std::string>("db"));
    for (const std::string& pattern : patterns) {
      const std::vector<fs::path> files = CheckpointPattern(pattern).Files();
      all.insert(all.end(), files.begin(), files.end());
      for (const fs::path& file : files) Consider(file, must_resume && file == files.front());
    }
  }

  void Consider(const fs::path& file, bool must_be_sound) {
    try {
      io::SavedState state = ReadState(file);
      if (!newest.empty() && std::pair(state.last_start, state.nets_run) <=
                                 std::pair(newest_state.last_start, newest_state.nets_run))
        return;
      newest = file;
      newest_state = std::move(state);
    } catch (const Error&) {
      if (must_be_sound) throw;
    }
  }

  std::vector<fs::path> all;
  fs::path newest;  // Of the run that began or resumed last, the file that has come furthest.
  io::SavedState newest_state;
};

// A plan of Caffe2's resumes by a Load of its own file.
bool IsLoaded(const fs::path& file, StepTree& tree) {
  for (const Operator* load : OperatorsOf(tree, "Load")) {
    for (const std::string& loaded : FilesOf(*load)) {
      if (fs::path(loaded) == file) return true;
    }
  }
  return false;
}

Blob BlobOf(const io::SavedState::Blob& saved, const Blobs& blobs) {
  Require(blobs.contains(saved.key), "it lacks the blob ", Quoted(saved.name));
  const Blob& blob = blobs.at(saved.key);
  return saved.is_bfloat16 ? blob.tensor().Cast(DType::kBFloat16) : blob;
}

// `num_iter` may have changed, so that a run can be made longer.
void RequireSamePlan(const io::SavedState& state, StepTree& tree) {
  const auto fits = [](const io::SavedState::Step& saved, const RunningStep& step) {
    return saved.name == step.name && saved.parts == step.parts() && saved.iteration >= 0 &&
           saved.iteration < INT64_MAX / 2 && saved.next_part >= 0 &&
           saved.next_part < std::max(saved.parts, 1);
  };
  const auto has_scope = [&](const auto& entry) {
    return entry.scope >= 0 && entry.scope < std::ssize(tree.scopes());
  };
  const auto has_operator = [&](const io::SavedState::Operator& saved) {
    if (saved.net < 0 || saved.net >= std::ssize(tree.nets())) return false;
    const CheckedNet& net = tree.nets()[saved.net].checked();
    return saved.index >= 0 && saved.index < net.size() &&
           net.net().operators[saved.index].type == saved.type &&
           GetSchema(saved.type).restore_state != nullptr;
  };
  Require(std::ranges::equal(state.steps, tree.steps(), fits) &&
              state.run_numbers.size() == tree.nets().size() &&
              std::ranges::all_of(state.blobs, has_scope) &&
              std::ranges::all_of(state.readers, has_scope) &&
              std::ranges::all_of(state.operators, has_operator),
          "a plan with other steps wrote it; to take only its blobs, read it with Load");
}

// State may change its shape during a run, so it is compared as each run first had it.
void RequireSameState(const io::SavedState& state, const Blobs& blobs, StepTree& tree) {
  constexpr const char* kAdvice =
      ", so it is of another run; to take only some blobs, read it with Load";
  std::map<std::string_view, const io::SavedState::Blob*> saved;
  for (const io::SavedState::Blob& blob : state.blobs) {
    if (blob.scope == 0) saved[blob.name] = &blob;
  }
  for (const PlanNet& plan_net : tree.nets()) {
    const CheckedNet& net = plan_net.checked();
    for (BlobId blob = 0; blob < net.num_blobs(); ++blob) {
      const std::string& name = net.name(blob);
      const auto first = tree.first_specs.find(name);
      if (!net.is_state(blob) || first == tree.first_specs.end()) continue;
      if (!saved.contains(name)) {
        Require(tree.root().scope->store->Find(name) == nullptr, "it lacks the blob ", Quoted(name),
                kAdvice);
        continue;
      }
      const Blob value = BlobOf(*saved[name], blobs);
      const std::string& then = saved[name]->first_spec;
      const std::string last = value.is_tensor() ? StrCat(value.tensor().spec()) : "no tensor";
      // An older file does not tell how its state began.
      const bool may_have_grown = then.empty() && tree.reshapes_blobs;
      Require(first->second == last || first->second == then || may_have_grown, "it has ",
              Quoted(name), " as ", last, ", and this run as ", first->second, kAdvice);
    }
  }
}

// The data set and the shard are as the workspace or the plan has them now, so that the data may
// have moved. The saved name of the file only chooses among several.
Blob Reopen(const io::SavedState::Reader& saved, StepTree& tree) {
  std::vector<io::RowSource> sources;
  const Slot* slot = tree.scopes()[saved.scope].store->Find(saved.name);
  if (slot != nullptr && slot->blob.holds<io::RowReader>()) {
    sources.push_back(slot->blob.object<io::RowReader>()->source());
  }
  for (const Operator* op : OperatorsOf(tree, "CreateDB")) {
    if (op->outputs[0] == saved.name) sources.push_back(RowSourceOf(*op));
  }
  Require(!sources.empty(), "no CreateDB makes its reader ", Quoted(saved.name));
  const auto same = std::ranges::find(sources, saved.source, &io::RowSource::db);
  auto reader = std::make_shared<io::RowReader>(same != sources.end() ? *same : sources.front());
  reader->Seek(saved.rows_read);
  return reader;
}

void RestorePosition(const io::SavedState& state, StepTree& tree) {
  for (size_t i = 0; i < state.steps.size(); ++i) {
    RunningStep& step = tree.steps()[i];
    step.iteration = state.steps[i].iteration;
    step.next_part = state.steps[i].next_part;
    step.stopped = state.steps[i].stopped;
  }
  for (size_t i = 0; i < state.run_numbers.size(); ++i)
    tree.nets()[i].session().run_number() = state.run_numbers[i];
  for (const io::SavedState::Operator& saved : state.operators) {
    const CheckedOperator& op = tree.nets()[saved.net].checked().operators()[saved.index];
    op.schema->restore_state(saved.state, op.state);
  }
}

}  // namespace

fs::path ChooseStart(StepTree& tree, const PlanControl& control) {
  const bool takes_newest = control.resume && control.resume_from.empty();
  Require(!takes_newest || tree.Has("Checkpoint"), tree.file(), tree.file().empty() ? "" : ": ",
          "the plan cannot resume, since it has no Checkpoint operator");
  const EarlierFiles earlier(tree, takes_newest);
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  tree.last_start =
      std::max(now.count(), std::min(earlier.newest_state.last_start, INT64_MAX - 1) + 1);
  fs::path file = takes_newest ? earlier.newest : control.resume_from;
  tree.run_start = file.empty() ? tree.last_start : ReadState(file).run_start;

  // Another rank may see files that the first has just written.
  if (control.overwrite || earlier.all.empty() || !IsFirstRank()) return file;
  const fs::path& other = earlier.newest.empty() ? earlier.all.front() : earlier.newest;
  const bool goes_on =
      file.empty() ? IsLoaded(other, tree) : tree.run_start == earlier.newest_state.run_start;
  Require(
      goes_on, other.native(),
      " is from an earlier run, whose files this one would replace; go on ",
      "from there with --resume, replace them with --overwrite, or give Checkpoint another `db`");
  return file;
}

int64_t Resume(const fs::path& file, StepTree& tree, bool only_check) {
  const io::SavedState state = ReadState(file);
  NameSet keys;
  for (const io::SavedState::Blob& blob : state.blobs) keys.insert(blob.key);
  const Blobs blobs =
      io::LoadBlobs(file, [&](const std::string& key) { return keys.contains(key); });

  std::vector<std::tuple<int, std::string, Blob>> restored;
  io::At(file.native(), [&] {
    RequireSamePlan(state, tree);
    RequireSameState(state, blobs, tree);
    for (const io::SavedState::Blob& saved : state.blobs)
      restored.emplace_back(saved.scope, saved.name, BlobOf(saved, blobs));
    for (const io::SavedState::Reader& saved : state.readers)
      restored.emplace_back(saved.scope, saved.name, Reopen(saved, tree));
  });
  if (only_check) return state.nets_run;

  RestorePosition(state, tree);
  for (const io::SavedState::Blob& saved : state.blobs) {
    if (saved.scope == 0 && !saved.first_spec.empty())
      tree.first_specs[saved.name] = saved.first_spec;
  }
  for (auto& [scope, name, blob] : restored) {
    BlobStore& store = *tree.scopes()[scope].store;
    store.Own(name).Set(std::move(blob));
    store.Touch();
  }
  return state.nets_run;
}

void LoadCheckpoint(const fs::path& file, Workspace& workspace) {
  const Blobs blobs =
      io::LoadBlobs(file, [](const std::string&) { return true; }, io::Readers::kLeaveOut);
  Blobs named = blobs;
  std::erase_if(named,
                [](const auto& entry) { return entry.first.starts_with(io::kReservedPrefix); });
  for (const io::SavedState::Blob& saved :
       io::LoadPlanState(file).value_or(io::SavedState()).blobs) {
    if (saved.scope == 0)
      named[saved.name] = io::At(file.native(), [&] { return BlobOf(saved, blobs); });
  }
  for (auto& [name, blob] : named) workspace.Feed(name, std::move(blob));
}

}  // namespace doppio
