#include <gflags/gflags.h>

#include <iostream>
#include <string>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/distributed.h"
#include "doppio/runtime/files.h"
#include "doppio/tools/common/command_line.h"

// kHelp describes them.
DEFINE_string(plan, "", "");
DEFINE_string(output_plan, "", "");
DEFINE_string(net, "", "");
DEFINE_string(init_net, "", "");
DEFINE_string(output_net, "", "");
DEFINE_string(output_init_net, "", "");
DEFINE_string(batch, "", doppio::tools::kList);
DEFINE_bool(is_sharded, false, "");
DEFINE_string(gradients, "", doppio::tools::kList);
DEFINE_string(metrics, "", doppio::tools::kList);
DEFINE_bool(loss_is_sum, false, "");
DEFINE_int64(bucket_bytes, 0, "");
DEFINE_string(plugins, "", doppio::tools::kFileList);

namespace doppio {
namespace {

using tools::ListOf;

constexpr std::string_view kHelp =
    R"(Rewrites training so that any number of ranks can share each batch. For example:
  data_parallel --plan=plan.pbtxt --output_plan=parallel.pbtxt
  mpirun -n 4 net_runner --plan=parallel.pbtxt

  --plan=FILE  --output_plan=FILE   The plan, and the new one; binary if the name ends in .pb
  --net=FILE   --output_net=FILE    Or a training net,
  --init_net=FILE  --output_init_net=FILE    with its init net

  --batch=data,label    The blobs whose rows are divided (default: what is read from a
                        database, else the inputs of layers and losses that are not weights)
  --is_sharded          Each rank is fed rows of its own, so nothing is divided
  --gradients=a,b       Dense gradients to combine, besides those that the net's updates read
  --metrics=a,b         Blobs to average, besides losses and accuracies
  --loss_is_sum         The loss is a sum over the batch: sum its gradients, do not average
  --bucket_bytes=N      How much of the gradients travels together (default: 8 MiB)
  --plugins=a.so,b.so   Load custom operators
  --help  --version
)";

DataParallelReport RewritePlan(const DataParallelOptions& options) {
  Require(FLAGS_net.empty() && FLAGS_output_net.empty(), "give --plan or --net, not both");
  Require(FLAGS_init_net.empty() && FLAGS_output_init_net.empty(),
          "a plan's init net stays as it is; give --init_net to net_runner alone");
  Require(!FLAGS_output_plan.empty(), "say where the new plan goes, with --output_plan=FILE");
  tools::CheckNetDestinations({FLAGS_output_plan}, {FLAGS_plan});
  ExecutionPlan plan = LoadPlan(FLAGS_plan);
  DataParallelReport report = MakeDataParallel(plan, options);
  SavePlan(plan, FLAGS_output_plan);
  return report;
}

DataParallelReport RewriteNet(const DataParallelOptions& options) {
  Require(!FLAGS_net.empty(), "nothing is given; use --plan=FILE or --net=FILE, or see --help");
  Require(!FLAGS_output_net.empty(), "say where the new net goes, with --output_net=FILE");
  Require(FLAGS_init_net.empty() == FLAGS_output_init_net.empty(),
          "give both --init_net and --output_init_net, or neither");
  Strings outputs = {FLAGS_output_net};
  if (!FLAGS_init_net.empty()) outputs.push_back(FLAGS_output_init_net);
  tools::CheckNetDestinations(outputs, {FLAGS_net, FLAGS_init_net});
  Net net = tools::LoadFilledNet(FLAGS_net);
  Net init_net = FLAGS_init_net.empty() ? Net() : tools::LoadFilledNet(FLAGS_init_net);
  DataParallelReport report = MakeDataParallel(init_net, net, options);
  if (!FLAGS_init_net.empty()) SaveNet(init_net, FLAGS_output_init_net);
  SaveNet(net, FLAGS_output_net);
  return report;
}

void PrintList(const char* title, const Strings& blobs) {
  if (blobs.empty()) return;
  std::cout << title << ':';
  for (const std::string& blob : blobs) std::cout << ' ' << Escaped(blob);
  std::cout << '\n';
}

void Serve() {
  for (const std::string& plugin : ListOf("plugins")) LoadPlugin(plugin);
  const DataParallelOptions options = {.batch = ListOf("batch"),
                                       .is_sharded = FLAGS_is_sharded,
                                       .gradients = ListOf("gradients"),
                                       .metrics = ListOf("metrics"),
                                       .loss_is_sum = FLAGS_loss_is_sum,
                                       .bucket_bytes = FLAGS_bucket_bytes};
  const DataParallelReport report = FLAGS_plan.empty() ? RewriteNet(options) : RewritePlan(options);
  PrintList("batch", report.batch);
  PrintList("dense gradients", report.dense_gradients);
  PrintList("sparse gradients", report.sparse_gradients);
  PrintList("metrics", report.metrics);
  PrintList("weights", report.weights);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  return doppio::tools::RunTool({argv, argv + argc}, __FILE__, doppio::kHelp, doppio::Serve);
}
