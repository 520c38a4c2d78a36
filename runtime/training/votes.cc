#include "doppio/runtime/training/votes.h"

#include <algorithm>
#include <string>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/runtime/transforms/data_parallel/steps.h"

namespace doppio::distributed {

bool NeedsOtherRanks(const RunningStep& step) {
  const auto exchanges = [](const PlanNet* net) {
    return net != nullptr && std::ranges::any_of(net->checked().net().operators, IsCollective) &&
           World::Join().size() > 1;
  };
  return exchanges(step.criteria) || std::ranges::any_of(step.nets, exchanges) ||
         std::ranges::any_of(step.substeps,
                             [](const RunningStep* inner) { return NeedsOtherRanks(*inner); });
}

bool AnyRank(const RunningStep& step, bool yes) {
  return World::Join().Meet(
      "iteration " + std::to_string(step.iteration) + " of step " + Quoted(step.name), yes);
}

void RequireSameStart(int64_t nets_run) {
  const Ints starts = World::Join().Gather("the start of a plan", nets_run);
  const auto other =
      std::ranges::find_if(starts, [&](int64_t start) { return start != starts[0]; });
  if (other == starts.end()) return;
  Fail("rank 0 would begin after ", Counted(starts[0], "run"), " of nets, and rank ",
       other - starts.begin(), " after ", *other,
       "; all must resume from the same checkpoint, on a file system that they share");
}

}  // namespace doppio::distributed
