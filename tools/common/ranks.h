#pragma once

// net_runner under mpirun.

#include <functional>

#include "doppio/runtime/distributed.h"

namespace doppio::tools {

// Joins the world. Only rank 0 prints and warns, and an error says which rank it is from.
void AsRank(const std::function<void()>& work);

bool IsRankZero();

// On several ranks, these make data-parallel what would otherwise train a copy on each. The second
// returns the net that broadcasts the weights, which may be empty.
void ShareTraining(ExecutionPlan& plan);
Net ShareTraining(Net& net);

}  // namespace doppio::tools
