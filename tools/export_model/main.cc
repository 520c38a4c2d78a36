#include <gflags/gflags.h>

#include <string>
#include <utility>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/training_files.h"
#include "doppio/tools/common/command_line.h"

// kHelp describes them.
DEFINE_string(net, "", "");
DEFINE_string(plan, "", "");
DEFINE_string(network, "", "");
DEFINE_string(checkpoint, "", "");
DEFINE_string(weights, "", "");
DEFINE_string(init_net, "", "");
DEFINE_string(input, "", doppio::tools::kList);
DEFINE_string(output, "", doppio::tools::kList);
DEFINE_string(output_net, "", "");
DEFINE_string(output_init_net, "", "");
DEFINE_string(plugins, "", doppio::tools::kFileList);

namespace doppio {
namespace {

using tools::ListOf;

constexpr std::string_view kHelp =
    R"(Writes trained weights as an init net, and the net's forward part as a predict net. For example:
  export_model --net=train.pbtxt --checkpoint=ck_1000.db --input=data --output=softmax \
               --output_net=predict_net.pb --output_init_net=init_net.pb

  --net=FILE                    A forward or a training net
  --plan=FILE --network=NAME    Or one net of a plan
  --checkpoint=FILE             The weights, from Checkpoint or Save
  --weights=FILE                Or as npz or safetensors, which win over the checkpoint
  --init_net=FILE               Makes the constants that neither of those holds
  --input=a,b  --output=y       The blobs that a caller will feed and fetch
  --output_net=FILE             The predict net; binary if the name ends in .pb
  --output_init_net=FILE        Its weights
  --plugins=a.so,b.so           Load custom operators
  --help  --version
)";

void CheckFlags() {
  Require(FLAGS_net.empty() != FLAGS_plan.empty(), "give --net=FILE or --plan=FILE, or see --help");
  Require(FLAGS_network.empty() || !FLAGS_plan.empty(), "--network needs --plan");
  Require(!FLAGS_checkpoint.empty() || !FLAGS_weights.empty(),
          "give the trained weights, with --checkpoint=FILE or --weights=FILE.npz");
  Require(!FLAGS_input.empty() && !FLAGS_output.empty(),
          "name the model's blobs, with --input=BLOB and --output=BLOB");
  Require(!FLAGS_output_net.empty() && !FLAGS_output_init_net.empty(),
          "say where the model goes, with --output_net=FILE and --output_init_net=FILE");
  tools::CheckNetDestinations(
      {FLAGS_output_net, FLAGS_output_init_net},
      {FLAGS_net, FLAGS_plan, FLAGS_checkpoint, FLAGS_weights, FLAGS_init_net});
}

Net ChosenNet() {
  if (FLAGS_plan.empty()) return tools::LoadFilledNet(FLAGS_net);
  ExecutionPlan plan = LoadPlan(FLAGS_plan);
  std::string names;
  for (Net& net : plan.nets) {
    if (FLAGS_network.empty() ? plan.nets.size() == 1 : net.name == FLAGS_network) {
      return std::move(net);
    }
    names += StrCat(names.empty() ? "" : ", ", '\'', Escaped(net.name), '\'');
  }
  Fail("--network must name one of the plan's nets: ", names);
}

void Serve() {
  CheckFlags();
  for (const std::string& plugin : ListOf("plugins")) LoadPlugin(plugin);
  const Net net = ChosenNet();
  Workspace weights;
  if (!FLAGS_checkpoint.empty()) LoadCheckpoint(FLAGS_checkpoint, weights);
  const NamedTensors saved = TensorsIn(weights);
  WeightNames names;
  names.AddOther(net);
  const NamedTensors arrays =
      FLAGS_weights.empty() ? NamedTensors() : LoadTensors(FLAGS_weights, names.used());
  weights.Feed(arrays);
  names.AddGiven(weights);
  if (!FLAGS_init_net.empty()) {
    Net init_net = tools::LoadFilledNet(FLAGS_init_net);
    names.AddOther(init_net);
    RunInitNet(std::move(init_net), weights, {.device = kCpu});
  }
  const Model model = ExportModel(net, weights, ListOf("input"), ListOf("output"));
  for (const std::string& input : ListOf("input")) weights.Remove(input);
  names.AddReader(model.net);
  names.Check(saved, FLAGS_checkpoint, false, weights);
  names.Check(arrays, FLAGS_weights, true, weights);
  const Runner checked(model.net, {.device = kCpu});
  SaveNet(model.init_net, FLAGS_output_init_net);
  SaveNet(model.net, FLAGS_output_net);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
