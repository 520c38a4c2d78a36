#pragma once

// How the ranks that run one plan stay at the same place in it.

#include <cstdint>

#include "doppio/runtime/training/step_tree.h"

namespace doppio::distributed {

// Whether the step, or one inside it, has collectives, and there are other ranks.
bool NeedsOtherRanks(const RunningStep& step);

// Waits for the other ranks to come as far in the step, and returns whether any says yes.
bool AnyRank(const RunningStep& step, bool yes);

// Fails unless all ranks begin after the same number of runs of nets.
void RequireSameStart(int64_t nets_run);

}  // namespace doppio::distributed
