#pragma once

#include <cstdint>

#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/training/step_tree.h"

namespace doppio {

// Runs the steps from where they stand, after `nets_run` runs of nets.
PlanResult Execute(StepTree& tree, const PlanControl& control, int64_t nets_run);

}  // namespace doppio
