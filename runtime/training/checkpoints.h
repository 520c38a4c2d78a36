#pragma once

// Checkpoints from which a plan can resume. While these are called, no net is running.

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

// The file of the plan's Checkpoint operators that has come furthest. Fails if it has none of
// those.
std::optional<std::filesystem::path> NewestCheckpoint(StepTree& tree);
// Warns of files that a later resumption could mistake for this run's.
void WarnOfOlderCheckpoints(StepTree& tree);

// Puts steps, blobs, readers and random numbers as they were, and returns how many nets had run.
// A file that is refused changes nothing.
int64_t Resume(const std::filesystem::path& file, StepTree& tree);

}  // namespace doppio
