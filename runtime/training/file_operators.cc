#include "doppio/runtime/training/file_operators.h"

#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/executor/dynamic_operator.h"
#include "doppio/runtime/io/blob_db.h"
#include "doppio/runtime/training/checkpoint_pattern.h"

namespace doppio {
namespace {

// As in Caffe2, whatever stands before the prefix goes too.
std::string Stripped(const std::string& name, const std::string& prefix) {
  const size_t start = name.find(prefix);
  return start == std::string::npos ? name : name.substr(start + prefix.size());
}

void RequireDistinct(const Strings& names, std::string_view what) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    Require(seen.insert(name).second, "it has the ", what, ' ', Quoted(name), " twice");
  }
}

void RequireMinidb(const Operator& op) {
  const auto type = op.ArgumentOr<std::string>("db_type", "minidb");
  Require(type == "minidb", "`db_type` is ", Quoted(type), ", and only \"minidb\" is supported");
}

void CheckSave(const Operator& op) {
  RequireMinidb(op);
  RequireFileName(op.ArgumentOr<std::string>("db"));
  const auto overrides = op.ArgumentOr<Strings>("blob_name_overrides");
  Require(overrides.empty() || overrides.size() == op.inputs.size(), "`blob_name_overrides` has ",
          Counted(std::ssize(overrides), "name"), " for ", Counted(std::ssize(op.inputs), "input"));
  Require(overrides.empty() || op.ArgumentOr<std::string>("strip_prefix").empty(),
          "give `blob_name_overrides` or `strip_prefix`, not both");
  Require(op.ArgumentOr<int64_t>("chunk_size") >= -1, "`chunk_size` must be -1 or more");
  const Strings names = SavedNames(op);
  RequireDistinct(names, "blob");
  for (const std::string& name : names) {
    Require(!name.empty() && name.find(io::kChunkMark) == std::string::npos &&
                !name.starts_with(io::kReservedPrefix),
            "a file cannot hold a blob named ", Quoted(name),
            "; give it another name in `blob_name_overrides`");
  }
}

void CheckCheckpoint(const Operator& op) {
  CheckSave(op);
  const CheckpointPattern well_formed(op.ArgumentOr<std::string>("db"));
  Require(op.ArgumentOr<int64_t>("every", 1) >= 1, "`every` must be 1 or more");
}

void CheckLoad(const Operator& op) {
  if (op.inputs.empty()) {
    RequireMinidb(op);
    Require(op.arguments.contains("db") || op.arguments.contains("dbs"),
            "it needs the argument `db` or `dbs`, or readers as inputs");
    for (const std::string& file : FilesOf(op)) RequireFileName(file);
    RequireDistinct(FilesOf(op), "file");
  }
  const auto sources = op.ArgumentOr<Strings>("source_blob_names");
  if (sources.empty()) return;
  Require(sources.size() == op.outputs.size(), "`source_blob_names` has ",
          Counted(std::ssize(sources), "name"), " for ", Counted(std::ssize(op.outputs), "output"));
  Require(!op.ArgumentOr<bool>("load_all") && op.ArgumentOr<std::string>("strip_prefix").empty(),
          "`source_blob_names` goes with neither `load_all` nor `strip_prefix`");
  RequireDistinct(sources, "source");
}

void SaveInputs(const RuntimeCall& call, const std::filesystem::path& file) {
  std::vector<io::NamedBlob> blobs;
  for (std::string& name : SavedNames(call.def())) {
    blobs.emplace_back(std::move(name), call.input_blob(static_cast<int>(blobs.size())));
  }
  if (IsFirstRank()) io::SaveBlobs(blobs, file, ChunkSizeOf(call.def()));
}

// The session calls it only when it is due.
void Checkpoint(RuntimeCall& call) {
  const std::optional<int64_t> count = CountIn(call.input_blob(0));
  Require(count.has_value(), "the first input must be the count of iterations: one int64");
  SaveInputs(call, CheckpointPattern(call.arg<std::string>("db")).Format(*count));
}

// By their names after the prefixes have been changed. `others` gets the names that were not
// wanted.
std::map<std::string, Blob> ReadFiles(const RuntimeCall& call, const Strings& files,
                                      const Strings& wanted, Strings& others) {
  const std::set<std::string> listed(wanted.begin(), wanted.end());
  const auto renamed = [&](const std::string& name) {
    return call.arg<std::string>("add_prefix") +
           Stripped(name, call.arg<std::string>("strip_prefix"));
  };
  std::map<std::string, Blob> blobs;
  std::map<std::string, Blob> unlisted;
  for (const std::string& file : files) {
    // What a plan saved beside its Checkpoint's inputs has a key of its own.
    std::map<std::string, std::string> names;
    for (const auto& saved : io::LoadPlanState(file).value_or(io::SavedState()).blobs) {
      if (saved.scope == 0 && saved.key.starts_with(io::kReservedPrefix))
        names[saved.key] = saved.name;
    }
    const auto is_wanted = [&](const std::string& key) {
      if (key.starts_with(io::kReservedPrefix) && !names.contains(key)) return false;
      const std::string name = renamed(names.contains(key) ? names[key] : key);
      if (call.arg<bool>("load_all") || listed.contains(name)) return true;
      others.push_back(name);
      return false;
    };
    for (auto& [key, blob] : io::LoadBlobs(file, is_wanted)) {
      if (names.contains(key)) {
        unlisted.emplace(renamed(names[key]), std::move(blob));
        continue;
      }
      Require(blobs.emplace(renamed(key), std::move(blob)).second, file, ": the blob ",
              Quoted(renamed(key)), " has already been loaded from this file or another");
    }
  }
  blobs.merge(unlisted);
  return blobs;
}

void Load(RuntimeCall& call) {
  Strings files = call.num_inputs() == 0 ? FilesOf(call.def()) : Strings();
  for (int i = 0; i < call.num_inputs(); ++i) {
    Require(call.input_blob(i).holds<io::RowReader>(), "input ", i, " is not from CreateDB");
    files.push_back(call.input_blob(i).object<io::RowReader>()->source().db);
  }
  const auto& sources = call.arg<Strings>("source_blob_names");
  const Strings& wanted = sources.empty() ? call.def().outputs : sources;
  Strings others;
  std::map<std::string, Blob> blobs = ReadFiles(call, files, wanted, others);
  for (int i = 0; i < call.num_outputs(); ++i) {
    if (auto found = blobs.extract(wanted[i])) {
      call.SetOutput(i, std::move(found.mapped()));
    } else if (!call.arg<bool>("allow_incomplete")) {
      Fail(Join(files, ", "), ": it lacks the blob ", Quoted(wanted[i]),
           DidYouMean(wanted[i], others));
    }
  }
  for (auto& [name, blob] : blobs) call.SetUnlistedOutput(name, std::move(blob));
}

Schema FileSchema(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Arg("db_type", "minidb", "Only minidb.")
      .IgnoredArgs({"absolute_path", "db_options"})
      .Dynamic()
      .RunsOn(DeviceType::kCpu);
}

Schema SaveSchema(std::string type, std::string doc, std::string db_doc, std::string inputs_doc) {
  return FileSchema(std::move(type), std::move(doc))
      .Validate(CheckSave)
      .InputList("blobs", kAllTypes, std::move(inputs_doc))
      .RequiredArg("db", {ArgumentKind::kString}, std::move(db_doc))
      .Arg("strip_prefix", "", "Each name loses this, and all that stands before it.")
      .Arg("blob_name_overrides", Strings{}, "The names in the file, one for each input.")
      .Arg("chunk_size", -1, "The most elements in a record: -1 for a million, 0 for no limit.");
}

}  // namespace

void RegisterFileOperators(Registry& registry) {
  registry.Add(SaveSchema("Save", "Writes blobs to a minidb, whole or not at all.", "The file.",
                          "Tensors, strings, mutexes and readers."));
  AddRuntimeKernel(registry, "Save",
                   [](RuntimeCall& call) { SaveInputs(call, call.arg<std::string>("db")); });

  registry.Add(SaveSchema("Checkpoint",
                          "Save, whenever the count is a multiple of `every`. In a plan, the file "
                          "also holds all that is needed to resume.",
                          "The file, with %d or the like for the count: `ck_%05d.db`.",
                          "The count of iterations, one int64, and then the others.")
                   .Arg("every", 1, "How many iterations lie between two files.")
                   .Periodic("every")
                   .Validate(CheckCheckpoint));
  AddRuntimeKernel(registry, "Checkpoint", Checkpoint);

  registry.Add(
      FileSchema("Load", "Reads blobs from minidb files. If one is refused, no blob changes.")
          .OptionalInput("reader", kAllTypes, "From CreateDB, in place of `db`.")
          .InputList("more_readers")
          .OptionalOutput("blob")
          .OutputList("more_blobs")
          .OptionalArg("db", {ArgumentKind::kString}, "The file.")
          .OptionalArg("dbs", {ArgumentKind::kStrings}, "Several files, in place of `db`.")
          .Arg("source_blob_names", Strings{}, "The names in the file, one for each output.")
          .Arg("strip_prefix", "", "Each name in the file loses this, and all before it.")
          .Arg("add_prefix", "", "Then it gets this in front.")
          .Arg("load_all", 0, "Load every blob, whether it is an output or not.")
          .Arg("allow_incomplete", 0, "Leave as they are the outputs that the files lack.")
          .IgnoredArgs({"keep_device", "shape"})
          .Validate(CheckLoad)
          .WritesAnyBlob([](const Operator& op) {
            const auto is_set = [&](const char* name) {
              return op.arguments.contains(name) && op.arguments.at(name) != ArgumentValue(0);
            };
            return is_set("load_all") || is_set("allow_incomplete");
          }));
  AddRuntimeKernel(registry, "Load", Load);

  registry.Add(FileSchema("DBExists", "Whether there is such a file.")
                   .Output("exists", "One bool.")
                   .RequiredArg("db_name", {ArgumentKind::kString}, "The file."));
  AddRuntimeKernel(registry, "DBExists", [](RuntimeCall& call) {
    std::error_code absent;
    *call.AllocateOutput(0, {DType::kBool}).data<bool>() =
        std::filesystem::is_regular_file(call.arg<std::string>("db_name"), absent);
  });
}

void RequireFileName(const std::string& name) {
  Require(!name.empty() && name.find('\0') == std::string::npos, Quoted(name),
          " cannot name a file");
}

Strings FilesOf(const Operator& load) {
  const auto files = load.ArgumentOr<Strings>("dbs");
  return files.empty() ? Strings{load.ArgumentOr<std::string>("db")} : files;
}

Strings SavedNames(const Operator& op) {
  auto names = op.ArgumentOr<Strings>("blob_name_overrides");
  if (!names.empty()) return names;
  const auto prefix = op.ArgumentOr<std::string>("strip_prefix");
  for (const std::string& input : op.inputs) names.push_back(Stripped(input, prefix));
  return names;
}

int64_t ChunkSizeOf(const Operator& op) {
  const auto size = op.ArgumentOr<int64_t>("chunk_size", -1);
  return size < 0 ? io::kDefaultChunkSize : size;
}

}  // namespace doppio
