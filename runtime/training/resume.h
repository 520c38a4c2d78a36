#pragma once

// How a run of a plan begins: from its start, or from a checkpoint.

#include <cstdint>
#include <filesystem>

#include "doppio/runtime/training/step_tree.h"

namespace doppio {

// The file to go on from, or an empty path. Fails if the run would write over another's files.
std::filesystem::path ChooseStart(StepTree& tree, const PlanControl& control);

// Puts steps, blobs, readers, operators and random numbers as they were, and returns how many nets
// had run. A file that is refused changes nothing, and neither does `only_check`.
int64_t Resume(const std::filesystem::path& file, StepTree& tree, bool only_check = false);

}  // namespace doppio
