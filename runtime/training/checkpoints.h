#pragma once

// Writes checkpoints from which a plan can resume. While these are called, no net is running.

#include <cstdint>
#include <filesystem>
#include <optional>

#include "doppio/runtime/training/step_tree.h"

namespace doppio {

// Writes the inputs and the plan's state, and returns the file.
std::filesystem::path WriteCheckpoint(const DueCheckpoint& due, StepTree& tree, int64_t nets_run);
// For the middle of a net, where no plan can resume.
void WriteInputsOnly(const DueCheckpoint& due);

// Of the Checkpoint operators whose inputs are there, the one whose net ran last, due or not.
std::optional<DueCheckpoint> CheckpointForAStop(StepTree& tree);

// Fails if the plan has checkpoints, and an operator whose state they could not hold.
void RequireSavableOperators(StepTree& tree);

}  // namespace doppio
