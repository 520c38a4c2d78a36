#include <gflags/gflags.h>

#include <filesystem>
#include <iostream>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/table.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/training_files.h"
#include "doppio/runtime/training_loop.h"
#include "doppio/tools/common/command_line.h"
#include "doppio/tools/common/progress_line.h"
#include "doppio/tools/common/stopping.h"

#include "doppio/tools/common/ranks.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(init_net, "", "");
DEFINE_string(weights, "", "");
DEFINE_string(rows, "", "");
DEFINE_string(input, "data", "");
DEFINE_string(labels, "label", "");
DEFINE_string(columns, "", doppio::tools::kList);
DEFINE_int64(batch_size, doppio::TrainingLoop().batch_size, "");
DEFINE_int64(epochs, 1, "");
DEFINE_int64(steps, 0, "");
DEFINE_string(loss, "loss", "");
DEFINE_string(parameters, "", doppio::tools::kList);
DEFINE_string(optimizer, "adamw", "");
DEFINE_double(learning_rate, 0.001, "");
DEFINE_double(momentum, 0, "");
DEFINE_double(weight_decay, 0, "");
DEFINE_double(clip_norm, 0, "");
DEFINE_string(schedule, "constant", "");
DEFINE_int64(warmup, 0, "");
DEFINE_string(checkpoints, "", "");
DEFINE_int64(checkpoint_every, doppio::TrainingLoop().checkpoint_every, "");
DEFINE_bool(resume, false, "");
DEFINE_bool(overwrite, false, "");
DEFINE_string(watch, "", doppio::tools::kList);
DEFINE_string(output_weights, "", "");
DEFINE_string(output, "", doppio::tools::kList);
DEFINE_string(output_net, "", "");
DEFINE_string(device, "", "");
DEFINE_int32(threads, 0, "");
DEFINE_uint64(seed, 0, "");
DEFINE_string(plugins, "", doppio::tools::kFileList);

namespace doppio::tools {
namespace {

constexpr std::string_view kHelp =
    R"(Trains the weights of a net on the rows of a file. For example:
  train_net --net=net.pbtxt --rows=table.csv --epochs=20 --output_weights=trained.safetensors

  --net=FILE  --loss=loss           A net that computes a loss
  --weights=FILE  --init_net=FILE   The first weights; the net's own init makes the others
  --rows=FILE                       CSV, TSV, npz, safetensors or minidb
  --input=data  --labels=label      The blobs that take a batch; each may be a list
  --columns=first:last,name         For each of those, its columns or array (default: by its name)
  --batch_size=32  --epochs=1  --steps=N
  --parameters='fc.*'               Names and patterns to train (default: every float weight)
  --optimizer=adamw|adam|adagrad|sgd  --learning_rate=0.001  --momentum=0  --weight_decay=0
  --schedule=constant|linear|cosine  --warmup=STEPS  --clip_norm=NORM
  --checkpoints=DIR  --checkpoint_every=1000  --resume  --overwrite
  --watch=accuracy                  Blobs to show beside the loss
  --output_weights=FILE             The trained weights, as safetensors or npz
  --output_net=FILE  --output=y     The net for inference, from --input to these blobs
  --device=cpu|cuda  --threads=N  --seed=N  --plugins=a.so,b.pbtxt  --help  --version
)";

void CheckFlags() {
  Require(!FLAGS_net.empty() && !FLAGS_rows.empty(),
          "give --net=FILE and --rows=FILE, or see --help");
  Require(!FLAGS_output_weights.empty(), "say where the weights go, with --output_weights=FILE");
  Require(FLAGS_output_net.empty() == FLAGS_output.empty(),
          "--output_net and --output go together");
  Require(!IsGiven("steps") || (!IsGiven("epochs") && FLAGS_steps > 0),
          "give --epochs, or a positive --steps");
  for (const char* flag : {"checkpoint_every", "resume", "overwrite"})
    Require(!IsGiven(flag) || !FLAGS_checkpoints.empty(), "--", flag, " needs --checkpoints");
  for (const double number :
       {FLAGS_learning_rate, FLAGS_momentum, FLAGS_weight_decay, FLAGS_clip_norm})
    RequireNoUnderflow(number);
  io::At(FLAGS_output_weights,
         [] { io::RefuseOtherExtensions(FLAGS_output_weights, {".safetensors", ".npz"}); });
  Strings inputs = {FLAGS_net, FLAGS_init_net, FLAGS_weights, FLAGS_rows};
  CheckDestinations({FLAGS_output_weights}, inputs);
  inputs.push_back(FLAGS_output_weights);
  if (!FLAGS_output_net.empty()) CheckNetDestinations({FLAGS_output_net}, inputs);
}

TrainingLoop LoopOfFlags() {
  return {.rows = FLAGS_rows,
          .inputs = Items(FLAGS_input + ',' + FLAGS_labels),
          .columns = ListOf("columns"),
          .batch_size = FLAGS_batch_size,
          .seed = FLAGS_seed,
          .epochs = FLAGS_epochs,
          .steps = FLAGS_steps,
          .loss = FLAGS_loss,
          .parameters = ListOf("parameters"),
          .optimizer = {.method = FLAGS_optimizer,
                        .learning_rate = static_cast<float>(FLAGS_learning_rate),
                        .momentum = static_cast<float>(FLAGS_momentum),
                        .weight_decay = static_cast<float>(FLAGS_weight_decay),
                        .clip_norm = static_cast<float>(FLAGS_clip_norm)},
          .schedule = FLAGS_schedule,
          .warmup = FLAGS_warmup,
          .checkpoints = FLAGS_checkpoints,
          .checkpoint_every = FLAGS_checkpoint_every};
}

// Only those that the net reads.
Workspace FirstWeights(const Model& model, const Options& options) {
  WeightNames names;
  names.AddReader(model.net);
  const NamedTensors arrays =
      FLAGS_weights.empty() ? NamedTensors() : LoadTensors(FLAGS_weights, names.used());
  Workspace weights;
  weights.Feed(arrays);
  names.AddGiven(weights);
  if (!FLAGS_init_net.empty()) RunInitNet(LoadFilledNet(FLAGS_init_net), weights, options);
  RunInitNet(model.init_net, weights, options);
  // A new head may stand in for one of the file's, so only a likely slip of a name is refused.
  names.Check(arrays, FLAGS_weights, false, weights);
  for (const std::string& name : weights.Names()) {
    if (!names.used().contains(name)) weights.Remove(name);
  }
  return weights;
}

void PrintClasses(const TrainingLoop& loop) {
  if (!io::IsTable(loop.rows)) return;
  const io::Table table(loop.rows);
  for (const std::string& column : loop.columns.empty() ? loop.inputs : loop.columns) {
    for (int number = 0; const std::string& text : table.Classes(column))
      std::cout << Escaped(column) << ' ' << number++ << ": " << Quoted(text) << '\n';
  }
}

void Train(ExecutionPlan plan, Workspace& workspace, const Options& options) {
  Strings watched = ListOf("watch");
  watched.insert(watched.begin(), FLAGS_loss);
  ProgressLine line(watched);
  PlanRunner runner(std::move(plan), options,
                    {.progress =
                         [&](const PlanProgress& progress) {
                           if (IsRankZero() && !progress.blobs.empty()) line.Show(progress);
                         },
                     .progress_interval = line.interval(),
                     .watch = watched,
                     .should_stop = IsStopAsked,
                     .resume = FLAGS_resume,
                     .overwrite = FLAGS_overwrite});
  if (!FLAGS_checkpoints.empty()) std::filesystem::create_directories(FLAGS_checkpoints);
  const PlanResult result = runner.Run(workspace);
  line.End();
  if (IsRankZero()) AnnounceResumption(FLAGS_resume, result);
  RequireFinished(result);
}

void Serve() {
  CheckFlags();
  StopOnSignals();
  for (const std::string& plugin : ListOf("plugins")) LoadPlugin(plugin);
  const Model model = LoadModel(FLAGS_net);
  const TrainingLoop loop = LoopOfFlags();
  Options options = {.threads = FLAGS_threads, .seed = FLAGS_seed};
  if (IsGiven("device")) options.device = ParseDevice(FLAGS_device);
  Workspace workspace = FirstWeights(model, options);
  for (const std::string& input : loop.inputs) workspace.Remove(input);
  options.outputs = workspace.Names();
  const Net exported =
      FLAGS_output_net.empty()
          ? Net()
          : ExportModel(model.net, workspace, Items(FLAGS_input), ListOf("output")).net;

  ExecutionPlan plan = TrainingPlan(model.net, workspace, loop);
  ShareTraining(plan);
  PrintClasses(loop);
  Train(std::move(plan), workspace, options);
  if (!IsRankZero()) return;

  NamedTensors trained;
  for (const std::string& name : options.outputs) trained[name] = workspace.Fetch(name);
  SaveTensors(trained, FLAGS_output_weights);
  if (!FLAGS_output_net.empty()) SaveNet(exported, FLAGS_output_net);
}

}  // namespace
}  // namespace doppio::tools

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::tools::kHelp,
                                [] { doppio::tools::AsRank(doppio::tools::Serve); });
}
