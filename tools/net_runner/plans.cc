#include "doppio/tools/net_runner/plans.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/tools/common/progress_line.h"
#include "doppio/tools/common/ranks.h"
#include "doppio/tools/common/stopping.h"
#include "doppio/tools/net_runner/feeds.h"
#include "doppio/tools/net_runner/outputs.h"

namespace doppio::tools {
namespace {

void AddStopBlobs(const std::vector<PlanStep>& steps, WeightNames& names) {
  for (const PlanStep& step : steps) {
    names.AddOther(step.should_stop_blob);
    AddStopBlobs(step.substeps, names);
  }
}

WeightNames NamesOf(const ExecutionPlan& plan, const Strings& outputs) {
  WeightNames names;
  for (const std::string& output : outputs) names.AddOther(output);
  for (const Net& net : plan.nets) names.AddReader(net);
  AddStopBlobs(plan.steps, names);
  return names;
}

}  // namespace

void ServePlan(const Request& request) {
  StopOnSignals();
  if (!request.cpu_isa.empty()) CapCpuInstructionSet(request.cpu_isa);
  ExecutionPlan plan = LoadPlan(request.plan);
  ShareTraining(plan);
  Options options = request.options;
  if (!request.names_outputs()) options.outputs = DefaultOutputs(plan);
  WeightNames names = NamesOf(plan, options.outputs);

  ProgressLine line(request.watch);
  PlanRunner runner(std::move(plan), options,
                    {.progress =
                         [&](const PlanProgress& progress) {
                           if (IsRankZero()) line.Show(progress);
                         },
                     .progress_interval = line.interval(),
                     .watch = request.watch,
                     .should_stop = IsStopAsked,
                     .resume = request.resume,
                     .resume_from = request.resume_from,
                     .overwrite = request.overwrite});
  if (IsRankZero()) PrepareDestinations(request, options.outputs);
  Workspace workspace = MakeWorkspace(request, std::move(names));

  if (request.explain) std::cout << runner.Explain(workspace) << std::flush;
  if (request.check) {
    const bool is_whole = runner.Check(workspace);
    std::cout << request.plan
              << (is_whole ? ": OK\n"
                           : ": OK, but only a run can check shapes that depend on data\n");
  }
  if (!request.runs_net()) return;

  const PlanResult result = runner.Run(workspace);
  if (!IsRankZero()) return;
  line.End();
  AnnounceResumption(request.resume, result);
  // A step that was skipped, or never reached, has written nothing.
  std::erase_if(options.outputs, [&](const std::string& name) {
    if (!request.names_outputs()) return !workspace.Has(name) || !workspace.Get(name).is_tensor();
    if (!result.stopped || workspace.Has(name)) return false;
    Warn("the output '" + Escaped(name) + "' has not been written yet, and is left out");
    return true;
  });
  // A file from an earlier run is worth more than an empty one.
  if (!result.stopped || !options.outputs.empty() || options.keep_all)
    DeliverOutputs(request, options.outputs, workspace);
  RequireFinished(result);
}

}  // namespace doppio::tools
