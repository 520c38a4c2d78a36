#include "doppio/runtime/transforms/data_parallel/steps.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/control_flow.h"

namespace doppio::distributed {
namespace {

using Names = std::set<std::string>;

bool RunsAnyOf(const PlanStep& step, const Names& nets) {
  return nets.contains(step.criteria_network) ||
         std::ranges::any_of(step.networks, [&](auto& net) { return nets.contains(net); }) ||
         std::ranges::any_of(step.substeps, [&](auto& inner) { return RunsAnyOf(inner, nets); });
}

Names NetsWithCollectives(const ExecutionPlan& plan) {
  Names names;
  for (const Net& net : plan.nets) {
    if (HasCollective(net)) names.insert(net.name);
  }
  return names;
}

void RequireOneOrder(const ExecutionPlan& plan, const PlanStep& step, const Names& collective) {
  const std::string place =
      StrCat(plan.file, plan.file.empty() ? "" : ": ", "the step ", Quoted(step.name));
  const auto exchanges = [&](const PlanStep& some) { return RunsAnyOf(some, collective); };
  Require(!collective.contains(step.report_net) && !(step.run_every_ms && exchanges(step)), place,
          " has a collective in a report, which each rank would run at other moments");
  const int64_t substeps = std::ranges::count_if(step.substeps, exchanges);
  const bool is_at_once = substeps > 0 && (step.num_concurrent_instances > 1 ||
                                           (step.concurrent_substeps && substeps > 1));
  Require(!is_at_once, place,
          " runs collectives on several threads at once, so ranks would reach them in different "
          "orders; run those substeps in turn");
  for (const PlanStep& inner : step.substeps) RequireOneOrder(plan, inner, collective);
}

}  // namespace

bool IsCollective(const Operator& op) {
  constexpr std::array kTypes = {"Allgather", "Allgatherv", "Allreduce", "Broadcast"};
  const auto type = std::string_view(op.type).substr(op.type.starts_with("MPI") ? 3 : 0);
  return std::ranges::count(kTypes, type) > 0;
}

bool HasCollective(const Net& net) {
  return std::ranges::any_of(Flatten(net).net.operators, IsCollective);
}

void RequireOneOrder(const ExecutionPlan& plan) {
  const Names collective = NetsWithCollectives(plan);
  if (collective.empty()) return;
  for (const PlanStep& step : plan.steps) RequireOneOrder(plan, step, collective);
}

void InsertBefore(std::vector<PlanStep>& steps, const std::string& net, const std::string& target,
                  const Names& makers) {
  const auto step =
      std::ranges::find_if(steps, [&](const auto& some) { return RunsAnyOf(some, {target}); });
  if (step == steps.end()) return;
  if (!RunsAnyOf(*step, makers) || step->concurrent_substeps ||
      step->num_concurrent_instances > 1) {
    steps.insert(step, {.name = net, .networks = {net}});
  } else if (step->substeps.empty()) {
    step->networks.insert(std::ranges::find(step->networks, target), net);
  } else {
    InsertBefore(step->substeps, net, target, makers);
  }
}

}  // namespace doppio::distributed
