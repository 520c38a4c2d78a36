#include <memory>
#include <utility>

#include "doppio/core/world/world.h"
#include "doppio/runtime/executor/dynamic_operator.h"
#include "doppio/runtime/training/file_operators.h"

namespace doppio {
namespace {

void TakeBatch(RuntimeCall& call) {
  Require(call.input_blob(0).holds<io::RowReader>(), "the input must be a reader from CreateDB");
  io::RowReader::Batch batch = call.input_blob(0).object<io::RowReader>()->Take(
      call.arg<int64_t>("batch_size"), call.def().outputs, ShareOf(call.def()));
  for (int i = 0; i < call.num_outputs(); ++i) call.SetOutput(i, std::move(batch[i]));
}

}  // namespace

io::RowReader::Share ShareOf(const Operator& op) {
  if (!op.ArgumentOr<bool>("shard")) return {0, 1};
  return {World::Join().rank(), World::Join().size()};
}

io::RowSource RowSourceOf(const Operator& op) {
  const auto db = op.ArgumentOr<std::string>("db");
  io::RowSource source = {.db = db,
                          .db_type = op.ArgumentOr<std::string>("db_type", io::RowFormatOf(db)),
                          .num_shards = op.ArgumentOr<int64_t>("num_shards", 1),
                          .shard_id = op.ArgumentOr<int64_t>("shard_id"),
                          .arrays = op.ArgumentOr<Strings>("arrays")};
  if (op.arguments.contains("shuffle_seed")) {
    source.shuffle_seed = op.ArgumentOr<int64_t>("shuffle_seed");
  }
  return source;
}

void RegisterReaderOperators(Registry& registry) {
  using enum ArgumentKind;
  registry.Add(
      Schema("CreateDB")
          .Doc(
              "Opens a data set: a minidb with a TensorProtos for each row, a CSV or TSV table, or "
              "an npz or safetensors whose arrays have a row for each index of their first "
              "dimension.")
          .Output("reader", "For TensorProtosDBInput. It starts at the first row.")
          .RequiredArg("db", {kString}, "The file.")
          .OptionalArg("db_type", {kString},
                       "minidb, csv or npz (also for safetensors). If absent, by the name.")
          .Arg("num_shards", 1, "The rows are dealt out to this many, on and on across epochs.")
          .Arg("shard_id", 0, "Which of them this reader is.")
          .OptionalArg("shuffle_seed", {kInt}, "Gives each epoch a random order of its own.")
          .Arg("arrays", Strings{},
               "Arrays or columns, one for each output. If absent, those with the outputs' names.")
          .Validate([](const Operator& op) {
            RequireFileName(op.ArgumentOr<std::string>("db"));
            RowSourceOf(op).Validate();
          })
          .Dynamic()
          .RunsOn(DeviceType::kCpu));
  AddRuntimeKernel(registry, "CreateDB", [](RuntimeCall& call) {
    call.SetOutput(0, std::make_shared<io::RowReader>(RowSourceOf(call.def())));
  });

  registry.Add(
      Schema("TensorProtosDBInput")
          .Doc("Takes a reader's next rows, going on from the first after the last. "
               "Another thread reads ahead.")
          .Input("reader", kAllTypes, "From CreateDB.")
          .OutputList("batch", "One for each tensor of a row.")
          .Arg("batch_size", 0,
               "The rows to stack along a new first dimension; 0 for one row as it is.")
          .Arg("shard", 0, "Pass the whole batch, but give only this rank's equal share of it.")
          .IgnoredArgs({"no_prefetch"})
          .Gradient(ZeroGradient)
          .Dynamic()
          .RunsOn(DeviceType::kCpu));
  AddRuntimeKernel(registry, "TensorProtosDBInput", TakeBatch);
}

}  // namespace doppio
