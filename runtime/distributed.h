#pragma once

// Training in several processes, which mpirun starts. Without it, a process is a world of one.

#include <cstdint>
#include <string>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/plan_runner.h"

namespace doppio {

struct Rank {
  int index = 0;
  int count = 1;
  int local_index = 0;  // Among the ranks on this machine.
};

// Call it on every rank before any net is loaded. From then on GPU 0 stands for this rank's own
// GPU, nets run on its share of the cores, and only rank 0 prints and saves. If the process exits
// with a status other than 0, the whole job ends.
DOPPIO_API Rank JoinWorld();

struct DataParallelOptions {
  // The blobs whose rows are divided among the ranks. By default those are what the net reads from
  // a database, else the inputs of its layers and losses that are not weights.
  Strings batch{};
  // Each rank is given rows of its own, so nothing is divided.
  bool is_sharded = false;
  // Dense gradients to combine, besides those that the net's own updates read.
  Strings gradients{};
  // Blobs to average, besides losses, accuracies and batch norm's running statistics.
  Strings metrics{};
  // The loss is a sum over the batch, not a mean; so its gradients are summed, not averaged.
  bool loss_is_sum = false;
  int64_t bucket_bytes = 0;  // 0 leaves it to Allreduce.
};

// What was done to which blobs.
struct DataParallelReport {
  Strings batch{};
  Strings dense_gradients{};
  Strings sparse_gradients{};
  Strings metrics{};
  Strings weights{};  // With the optimizer's state: all that must start the same on every rank.
};

// Rewrites training so that any number of ranks together take the steps that one process would
// take on the whole batch. An error changes nothing.
DOPPIO_API DataParallelReport MakeDataParallel(ExecutionPlan& plan,
                                               const DataParallelOptions& options = {});
// The init net broadcasts the weights that it makes. Any that are fed must be the same everywhere.
DOPPIO_API DataParallelReport MakeDataParallel(Net& init_net, Net& net,
                                               const DataParallelOptions& options = {});

// Whether it computes gradients, and exchanges nothing with other ranks.
DOPPIO_API bool TrainsAlone(const Net& net);
DOPPIO_API bool TrainsAlone(const ExecutionPlan& plan);

}  // namespace doppio
