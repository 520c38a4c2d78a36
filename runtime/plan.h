#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"

namespace doppio {

// Caffe2's ExecutionStep, as plain data. An iteration runs its nets, or else its substeps.
struct PlanStep {
  std::string name{};
  std::vector<PlanStep> substeps{};
  std::vector<std::string> networks{};
  // At most one of these three. With none, the step has one iteration.
  std::optional<int64_t> num_iter{};
  std::string should_stop_blob{};  // One bool, which is read after each net or substep.
  std::string criteria_network{};  // Runs before each iteration; its one output says "go on".
  bool only_once = false;          // With should_stop_blob: at most one iteration.

  bool concurrent_substeps = false;
  int num_concurrent_instances = 1;  // Of each substep.
  bool create_workspace = false;     // The blobs that it makes are gone when it ends.

  std::string report_net{};
  std::optional<int> report_interval{};  // In seconds.
  // Makes a substep a report: it runs this often while its parent does, and once at the end.
  std::optional<int64_t> run_every_ms{};
  int line = 0;  // In ExecutionPlan::file, from 1; 0 if not known.
};

// Caffe2's PlanDef, as plain data.
struct ExecutionPlan {
  std::string name{};
  std::vector<Net> nets{};
  std::vector<PlanStep> steps{};
  std::string file{};  // Where it was read from, for messages.
};

// A PlanDef, text or binary, whatever the file's name.
DOPPIO_API ExecutionPlan LoadPlan(const std::filesystem::path& file);
// The same from memory. Messages call it `name`.
DOPPIO_API ExecutionPlan ParsePlan(std::string_view bytes, const std::string& name = "");
// Binary if the name ends in ".pb", else text. It is written whole or not at all.
DOPPIO_API void SavePlan(const ExecutionPlan& plan, const std::filesystem::path& file);

}  // namespace doppio
