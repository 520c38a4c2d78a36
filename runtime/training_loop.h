// The plan of the common training loop.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/plan.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

struct TrainingLoop {
  std::filesystem::path rows{};  // What CreateDB opens. They are shuffled for each epoch.
  Strings inputs{};              // The blobs that take a batch.
  Strings columns{};             // CreateDB's `arrays`; by default, the names of those blobs.
  int64_t batch_size = 32;
  uint64_t seed = 0;

  int64_t epochs = 1;
  int64_t steps = 0;  // Unless it is 0, in place of the epochs.

  std::string loss = "loss";
  Strings parameters{};  // Names and patterns; by default, every float weight that the loss reads.
  Optimizer optimizer{};
  std::string schedule = "constant";  // Or "linear" or "cosine", which fall to 0 at the last step.
  int64_t warmup = 0;                 // The steps over which the rate first rises.

  std::filesystem::path checkpoints{};  // A folder, or empty for none.
  int64_t checkpoint_every = 1000;
};

// A plan that trains the net's weights, and is to run on the workspace that holds them. A loss or a
// gradient that is not finite fails it, before that step changes any weight.
DOPPIO_API ExecutionPlan TrainingPlan(Net net, const Workspace& weights, const TrainingLoop& loop);

}  // namespace doppio
