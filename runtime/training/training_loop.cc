#include "doppio/runtime/training_loop.h"

#include <algorithm>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/graph/versions.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/rows.h"

namespace doppio {
namespace {

int64_t CountSteps(const TrainingLoop& loop) {
  constexpr int64_t kMostEpochs = 1'000'000;
  Require(loop.batch_size > 0 && loop.checkpoint_every > 0 && loop.steps >= 0 && loop.warmup >= 0,
          "the batch size and the counts of steps must be positive");
  Require(loop.epochs > 0 && loop.epochs <= kMostEpochs, "the epochs must be from 1 to ",
          kMostEpochs);
  Require(
      !loop.inputs.empty() && (loop.columns.empty() || loop.columns.size() == loop.inputs.size()),
      "there are ", loop.columns.size(), " choices of columns for ",
      Counted(std::ssize(loop.inputs), "blob"));
  const auto rows = io::OpenRows(loop.rows, io::RowFormatOf(loop.rows));
  const int64_t count = io::At(loop.rows.native(), [&] {
    return rows->CountRows(loop.columns.empty() ? loop.inputs : loop.columns);
  });
  return loop.steps > 0 ? loop.steps : (count * loop.epochs - 1) / loop.batch_size + 1;
}

Optimizer Scheduled(const TrainingLoop& loop, int64_t steps) {
  Optimizer optimizer = loop.optimizer;
  if (loop.schedule == "linear") {
    optimizer.schedule = {{"policy", "poly"}, {"power", 1.0F}, {"max_iter", steps}};
  } else if (loop.schedule == "cosine") {
    optimizer.schedule = {
        {"policy", "cosine"}, {"period", steps}, {"max_lr", 1.0F}, {"min_lr", 0.0F}};
  } else {
    Require(loop.schedule == "constant", "the schedule ", Quoted(loop.schedule),
            " is none of constant, linear, cosine");
  }
  if (loop.warmup > 0) optimizer.schedule["warmup"] = loop.warmup;
  return optimizer;
}

Net Saving(const TrainingLoop& loop, const Gradients& gradients) {
  std::string folder;
  for (const char c : loop.checkpoints.native()) folder.append(c == '%' ? 2 : 1, c);
  Strings blobs = {kOptimizerIteration};
  for (const auto& entry : gradients) blobs.push_back(entry.first);
  Net net = {.name = "save"};
  net.Add("Checkpoint", blobs, {}, {{"db", folder + "/%08d.db"}, {"every", loop.checkpoint_every}});
  return net;
}

}  // namespace

ExecutionPlan TrainingPlan(Net net, const Workspace& weights, const TrainingLoop& loop) {
  const int64_t steps = CountSteps(loop);
  GradientOptions options = {.parameters = loop.parameters, .candidates = Strings()};
  for (const auto& [name, tensor] : TensorsIn(weights)) {
    if (kFloatTypes.contains(tensor.dtype()) && std::ranges::count(loop.inputs, name) == 0)
      options.candidates->push_back(name);
  }
  net.name = "train";
  net.external_inputs.clear();
  const Gradients gradients = AddGradients(net, loop.loss, options);
  net.external_outputs = {loop.loss};
  net.Add("EnforceFinite", {loop.loss}, {});
  for (const auto& entry : gradients) net.Add("EnforceFinite", {entry.second.values}, {});

  FreshNames names;
  names.Avoid(net);
  const std::string reader = names.Take("reader");
  net.operators.insert(
      net.operators.begin(),
      {"TensorProtosDBInput", {reader}, loop.inputs, {{"batch_size", loop.batch_size}}});
  Net start = {.name = "start", .device = net.device};
  start.Add("CreateDB", {}, {reader},
            {{"db", loop.rows.native()}, {"shuffle_seed", loop.seed}, {"arrays", loop.columns}});
  AddOptimizer(start, net, gradients, Scheduled(loop, steps));

  ExecutionPlan plan = {.nets = {std::move(start), std::move(net)},
                        .steps = {{.name = "start", .networks = {"start"}},
                                  {.name = "train", .networks = {"train"}, .num_iter = steps}}};
  if (!loop.checkpoints.empty())
    plan.steps.back().networks.push_back(plan.nets.emplace_back(Saving(loop, gradients)).name);
  return plan;
}

}  // namespace doppio
