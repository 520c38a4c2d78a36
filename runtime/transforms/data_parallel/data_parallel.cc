#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/distributed.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/control_flow.h"
#include "doppio/runtime/graph/rank_marks.h"
#include "doppio/runtime/transforms/data_parallel/rewrite.h"
#include "doppio/runtime/transforms/data_parallel/roles.h"
#include "doppio/runtime/transforms/data_parallel/steps.h"

namespace doppio {
namespace {

using distributed::Rewritten;

constexpr const char* kNothingTrains =
    "nothing is updated from gradients, so there is nothing to make data-parallel; add the "
    "gradients and the optimizer first, or name the gradients (data_parallel --gradients)";

bool Writes(const Net& net, const std::string& blob) {
  return std::ranges::any_of(
      net.operators, [&](const Operator& op) { return std::ranges::count(op.outputs, blob) > 0; });
}

std::optional<Rewritten> RewriteChecked(const Net& net, const DataParallelOptions& options) {
  const std::string place = StrCat(PlaceOf(net, {}), "the net ", Quoted(net.name));
  Require(options.bucket_bytes >= 0, "a bucket cannot hold ", options.bucket_bytes, " bytes");
  Require(!net.arguments.contains(kDataParallel), place, " is data-parallel already");
  const auto gradients_in = [](const Net& some) {
    return std::ranges::count_if(some.operators, distributed::IsGradientOperator);
  };
  Require(gradients_in(Flatten(net).net) <= gradients_in(net), place,
          " computes gradients inside an If, a While or a Do; put Allreduce there by hand");
  return distributed::Rewrite(net, options);
}

void RequireAllFound(const DataParallelOptions& options, const DataParallelReport& report,
                     std::span<const Net> nets) {
  Strings blobs;
  for (const Net& net : nets) {
    for (const Operator& op : net.operators) {
      blobs.insert(blobs.end(), op.inputs.begin(), op.inputs.end());
    }
  }
  const auto require = [&](const Strings& asked, const Strings& found, const char* lack) {
    for (const std::string& name : asked) {
      if (std::ranges::count(found, name) > 0) continue;
      Fail(lack, ' ', Quoted(name),
           std::ranges::count(blobs, name) > 0 ? "" : DidYouMean(name, blobs));
    }
  };
  require(options.batch, report.batch, "no gradient depends on a batch named");
  require(options.gradients, report.dense_gradients, "no net writes a dense gradient named");
  require(options.metrics, report.metrics, "no training net writes a metric named");
}

void Merge(const DataParallelReport& part, DataParallelReport& whole) {
  using Report = DataParallelReport;
  for (const auto list : {&Report::batch, &Report::dense_gradients, &Report::sparse_gradients,
                          &Report::metrics, &Report::weights}) {
    (whole.*list).insert((whole.*list).end(), (part.*list).begin(), (part.*list).end());
  }
}

void AddBroadcast(const ExecutionPlan& original, const Rewritten& trainer, ExecutionPlan& plan) {
  const Strings& weights = trainer.report.weights;
  if (weights.empty()) return;
  Net net = {.name = trainer.net.name + "/broadcast", .device = trainer.net.device};
  while (std::ranges::count(plan.nets, net.name, &Net::name) > 0) net.name += '_';
  net.Add("Broadcast", weights, weights);
  std::set<std::string> makers;
  for (const Net& other : original.nets) {
    const auto makes = [&](const std::string& blob) { return Writes(other, blob); };
    if (!TrainsAlone(other) && std::ranges::any_of(weights, makes)) makers.insert(other.name);
  }
  distributed::InsertBefore(plan.steps, net.name, trainer.net.name, makers);
  plan.nets.push_back(std::move(net));
}

}  // namespace

Rank JoinWorld() {
  const World& world = World::Join();
  return {world.rank(), world.size(), world.local_rank()};
}

bool TrainsAlone(const Net& net) {
  return !distributed::HasCollective(net) &&
         std::ranges::any_of(Flatten(net).net.operators, distributed::IsGradientOperator);
}

bool TrainsAlone(const ExecutionPlan& plan) {
  return std::ranges::none_of(plan.nets, distributed::HasCollective) &&
         std::ranges::any_of(plan.nets, [](const Net& net) { return TrainsAlone(net); });
}

DataParallelReport MakeDataParallel(Net& init_net, Net& net, const DataParallelOptions& options) {
  std::optional<Rewritten> trainer = RewriteChecked(net, options);
  Require(trainer.has_value(), PlaceOf(net, {}), kNothingTrains);
  RequireAllFound(options, trainer->report, {&net, 1});
  Strings weights = trainer->report.weights;
  std::erase_if(weights, [&](const std::string& blob) { return !Writes(init_net, blob); });
  if (!weights.empty()) init_net.Add("Broadcast", weights, weights);
  net = std::move(trainer->net);
  return trainer->report;
}

DataParallelReport MakeDataParallel(ExecutionPlan& plan, const DataParallelOptions& options) {
  ExecutionPlan result = plan;
  DataParallelReport report;
  for (size_t i = 0; i < plan.nets.size(); ++i) {
    const std::optional<Rewritten> trainer = RewriteChecked(plan.nets[i], options);
    if (!trainer) continue;
    result.nets[i] = trainer->net;
    AddBroadcast(plan, *trainer, result);
    Merge(trainer->report, report);
  }
  RequireAllFound(options, report, plan.nets);
  Require(!report.batch.empty(), plan.file, plan.file.empty() ? "" : ": ", kNothingTrains);
  distributed::RequireOneOrder(result);
  plan = std::move(result);
  return report;
}

}  // namespace doppio
