#include "doppio/runtime/plan_runner.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

#include "doppio/runtime/runner.h"
#include "doppio/runtime/training/checkpoints.h"
#include "doppio/runtime/training/execution.h"
#include "doppio/runtime/training/rehearsal.h"
#include "doppio/runtime/training/resume.h"

namespace doppio {
namespace {

// The names of the nets that the steps run, in order, with repeats.
void ListNets(const std::vector<PlanStep>& steps, Strings& names) {
  for (const PlanStep& step : steps) {
    if (step.create_workspace || step.num_iter.value_or(1) < 1) continue;
    names.insert(names.end(), step.networks.begin(), step.networks.end());
    ListNets(step.substeps, names);
  }
}

}  // namespace

struct PlanRunner::Impl {
  Impl(ExecutionPlan plan, Options options, PlanControl plan_control)
      : control(std::move(plan_control)),
        tree(std::move(plan), std::move(options), control.watch) {}

  Rehearsal Begin(Workspace& workspace, bool explain) {
    tree.has_failed = false;
    tree.root().Rewind();
    tree.root().scope->store = &workspace.store();
    Rehearsal rehearsal = Rehearse(tree, control.watch, explain);
    RequireSavableOperators(tree);
    return rehearsal;
  }

  const PlanControl control;
  StepTree tree;
};

PlanRunner::PlanRunner(ExecutionPlan plan, Options options, PlanControl control)
    : impl_(std::make_unique<Impl>(std::move(plan), std::move(options), std::move(control))) {}
PlanRunner::PlanRunner(PlanRunner&&) noexcept = default;
PlanRunner& PlanRunner::operator=(PlanRunner&&) noexcept = default;
PlanRunner::~PlanRunner() = default;

PlanResult PlanRunner::Run(Workspace& workspace) {
  const Rehearsal open_files = impl_->Begin(workspace, false);
  const std::filesystem::path file = ChooseStart(impl_->tree, impl_->control);
  PlanResult result =
      Execute(impl_->tree, impl_->control, file.empty() ? 0 : Resume(file, impl_->tree));
  result.resumed_from = file;
  return result;
}

bool PlanRunner::Check(Workspace& workspace) {
  const Rehearsal rehearsal = impl_->Begin(workspace, false);
  const std::filesystem::path file = ChooseStart(impl_->tree, impl_->control);
  if (!file.empty()) Resume(file, impl_->tree, /*only_check=*/true);
  return rehearsal.is_whole;
}

std::string PlanRunner::Explain(Workspace& workspace) {
  return impl_->Begin(workspace, true).explanation;
}

PlanResult RunPlan(ExecutionPlan plan, Workspace& workspace, Options options, PlanControl control) {
  return PlanRunner(std::move(plan), std::move(options), std::move(control)).Run(workspace);
}

std::vector<std::string> DefaultOutputs(const ExecutionPlan& plan) {
  Strings names;
  ListNets(plan.steps, names);
  std::map<std::string_view, const Net*> nets;
  for (const Net& net : plan.nets) nets.emplace(net.name, &net);
  // Each net counts where it runs last.
  std::vector<const Net*> latest_first;
  for (const std::string& name : std::views::reverse(names)) {
    if (const auto net = nets.extract(name)) latest_first.push_back(net.mapped());
  }
  Net whole = {.file = plan.file};
  for (const Net* net : std::views::reverse(latest_first)) {
    whole.external_outputs.insert(whole.external_outputs.end(), net->external_outputs.begin(),
                                  net->external_outputs.end());
    // Saving or printing a blob does not use it up.
    std::ranges::copy_if(
        net->operators, std::back_inserter(whole.operators), [](const Operator& op) {
          return op.type != "Checkpoint" && op.type != "Save" && op.type != "Print";
        });
  }
  return DefaultOutputs(whole);
}

}  // namespace doppio
