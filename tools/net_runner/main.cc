#include <iomanip>
#include <iostream>
#include <utility>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"
#include "doppio/tools/common/command_line.h"
#include "doppio/tools/common/ranks.h"
#include "doppio/tools/net_runner/feeds.h"
#include "doppio/tools/net_runner/flags.h"
#include "doppio/tools/net_runner/outputs.h"
#include "doppio/tools/net_runner/plans.h"
#include "doppio/tools/net_runner/reports.h"
#include "doppio/tools/net_runner/timing.h"

#include "doppio/runtime/description.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio::tools {
namespace {

void ListOperators() {
  constexpr int kNameWidth = 32;
  for (const std::string& type : OperatorTypes()) {
    std::cout << std::left << std::setw(kNameWidth) << type;
    for (const DeviceType device : OperatorDevices(type)) {
      std::cout << (device == DeviceType::kCpu ? " cpu" : " cuda");
    }
    std::cout << '\n';
  }
}

// The first GPU that the net asks for, else the CPU.
Device MainDevice(const Net& net) {
  for (const Operator& op : net.operators) {
    const Device device = op.device.value_or(net.device.value_or(kCpu));
    if (!device.is_cpu()) return device;
  }
  return kCpu;
}

void ServeNet(const Request& request, Clock::time_point program_start) {
  Require(!request.net.empty(), "no net is given; use --net=FILE or --plan=FILE, or see --help");
  if (!request.cpu_isa.empty()) CapCpuInstructionSet(request.cpu_isa);
  Model model = LoadModel(request.net);
  if (request.describe_model) {
    if (!request.init_net.empty()) model.init_net = LoadNet(request.init_net);
    std::cout << DescribeModel(model);
    return;
  }
  Net net = std::move(model.net);
  const Net broadcast = ShareTraining(net);
  const Device device = request.options.device.value_or(MainDevice(net));
  Options options = request.options;
  if (!request.names_outputs()) options.outputs = DefaultOutputs(net);

  WeightNames names;
  names.AddReader(net);
  for (const std::string& output : options.outputs) names.AddOther(output);

  // The quick refusals come before the feeds and the init net, which may take long.
  Runner runner(std::move(net), options);
  if (IsRankZero()) PrepareDestinations(request, options.outputs);
  Workspace workspace = MakeWorkspace(request, std::move(names), std::move(model.init_net));
  if (!broadcast.operators.empty()) Runner(broadcast, {.device = options.device}).Run(workspace);

  // After a run there is more to explain, if shapes depend on data.
  if (request.explain && !request.runs_net()) std::cout << runner.Explain(workspace);
  if (!request.dot.empty()) {
    const std::string dot = runner.Dot(workspace);  // Compiling a collective takes every rank.
    if (IsRankZero()) SaveText(dot, request.dot);
  }
  if (request.check) {
    const bool is_whole = runner.Prepare(workspace);
    std::cout << request.net
              << (is_whole ? ": OK\n"
                           : ": OK, but only a run can check the shapes after the first branch, "
                             "loop or shape that depends on data\n");
  }
  if (!request.runs_net()) return;

  const Timing timing = RunNet(request, runner, workspace, program_start);
  if (request.explain) std::cout << runner.Explain(workspace);
  if (!IsRankZero()) return;
  if (request.timed) PrintTiming(request, timing, std::cout);
  if (!request.trace.empty()) SaveText(Trace(timing.traced_steps), request.trace);
  if (!request.report.empty()) SaveText(Report(request, device, timing), request.report);
  DeliverOutputs(request, options.outputs, workspace);
}

void Serve(const Request& request, Clock::time_point program_start) {
  for (const std::string& plugin : request.plugins) LoadPlugin(plugin);
  if ((request.list_ops || !request.describe_op.empty()) && !request.net.empty())
    RegisterFunctions(io::ExtensionOf(request.net) == ".onnx" ? Net() : LoadNet(request.net));
  if (request.help) {
    std::cout << Help();
  } else if (request.version) {
    std::cout << "net_runner " DOPPIO_VERSION "\n";
  } else if (request.list_ops) {
    ListOperators();
  } else if (!request.describe_op.empty()) {
    std::cout << DescribeOperator(request.describe_op);
  } else if (!request.plan.empty()) {
    AsRank([&] { ServePlan(request); });
  } else {
    AsRank([&] { ServeNet(request, program_start); });
  }
}

}  // namespace
}  // namespace doppio::tools

int main(int argc, char** argv) {
  using namespace doppio::tools;
  const Clock::time_point start = Clock::now();
  return RunCommand([&] { Serve(ParseFlags({argv + 1, argv + argc}), start); });
}
