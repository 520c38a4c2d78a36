#include <gflags/gflags.h>

#include <string>
#include <utility>

#include "doppio/runtime/catalog.h"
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
DEFINE_string(input, "", "");
DEFINE_string(output, "", "");
DEFINE_string(output_net, "", "");
DEFINE_string(output_init_net, "", "");
DEFINE_string(plugins, "", "");

namespace doppio {
namespace {

using net_runner::Items;

constexpr std::string_view kHelp =
    R"(Writes trained weights as an init net, and the net's forward part as a predict net. For example:
  export_model --net=train.pbtxt --checkpoint=ck_1000.db --input=data --output=softmax \
               --output_net=predict_net.pb --output_init_net=init_net.pb

  --net=FILE                    A forward or a training net
  --plan=FILE --network=NAME    Or one net of a plan
  --checkpoint=FILE             The weights, from Checkpoint or Save
  --weights=FILE.npz            Or as arrays, which win over the checkpoint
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
  net_runner::CheckDestinations(
      {FLAGS_output_net, FLAGS_output_init_net},
      {FLAGS_net, FLAGS_plan, FLAGS_checkpoint, FLAGS_weights, FLAGS_init_net});
}

Net ChosenNet() {
  if (FLAGS_plan.empty()) return LoadNet(FLAGS_net);
  ExecutionPlan plan = LoadPlan(FLAGS_plan);
  std::string names;
  for (Net& net : plan.nets) {
    if (FLAGS_network.empty() ? plan.nets.size() == 1 : net.name == FLAGS_network) {
      return std::move(net);
    }
    names += StrCat(names.empty() ? "" : ", ", '\'', net.name, '\'');
  }
  Fail("--network must name one of the plan's nets: ", names);
}

void Serve() {
  CheckFlags();
  for (const std::string& plugin : Items(FLAGS_plugins)) LoadPlugin(plugin);
  const Net net = ChosenNet();
  Workspace weights;
  if (!FLAGS_checkpoint.empty()) LoadCheckpoint(FLAGS_checkpoint, weights);
  if (!FLAGS_weights.empty()) weights.Feed(LoadTensors(FLAGS_weights));
  if (!FLAGS_init_net.empty()) RunInitNet(LoadNet(FLAGS_init_net), weights, {.device = kCpu});
  const Model model = ExportModel(net, weights, Items(FLAGS_input), Items(FLAGS_output));
  const Runner checked(model.net, {.device = kCpu});
  SaveNet(model.init_net, FLAGS_output_init_net);
  SaveNet(model.net, FLAGS_output_net);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::net_runner::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
