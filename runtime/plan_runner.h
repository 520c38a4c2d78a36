#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/options.h"
#include "doppio/runtime/plan.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

struct PlanProgress {
  struct Step {
    std::string name{};
    int64_t iteration = 0;                // How many it has finished.
    std::optional<int64_t> iterations{};  // Unless a blob or a net decides.
  };

  std::vector<Step> steps{};             // From the outermost to the one that is running nets.
  double iterations_per_second = 0;      // Of the steps that run nets.
  std::optional<double> seconds_left{};  // Of the outermost step.
  NamedTensors blobs{};                  // Those of PlanControl::watch that exist, on the host.
};

// The functions are called on the thread that runs the plan. What they throw ends the run.
struct PlanControl {
  // Called once an interval, and when a step of the plan's own list ends.
  std::function<void(const PlanProgress&)> progress{};
  std::chrono::milliseconds progress_interval{200};
  std::vector<std::string> watch{};
  // Asked between iterations. After true, the plan writes its checkpoint, if it has a Checkpoint
  // operator, and returns.
  std::function<bool()> should_stop{};
  // Goes on from the newest file of the plan's Checkpoint operators, if there is one.
  bool resume = false;
  std::filesystem::path resume_from{};  // Or from this file.
  // Without it, a run is refused that would replace the checkpoints of another.
  bool overwrite = false;
};

struct PlanResult {
  bool stopped = false;                  // By PlanControl::should_stop.
  std::filesystem::path resumed_from{};  // Empty if it ran from the start.
  std::filesystem::path checkpoint{};    // The last one that it wrote, if any.
};

// A plan, loaded to run on workspaces. One thread at a time may use it.
class DOPPIO_API PlanRunner {
 public:
  // Checks all that does not depend on the feeds, and reports every fault that it finds.
  explicit PlanRunner(ExecutionPlan plan, Options options = {}, PlanControl control = {});
  PlanRunner(PlanRunner&&) noexcept;
  PlanRunner& operator=(PlanRunner&&) noexcept;
  ~PlanRunner();

  // Checks, then runs. Afterwards the workspace holds what Runner::Run would have left of each
  // net, and whatever one net writes and another net or a step reads.
  PlanResult Run(Workspace& workspace);

  // Follows the workspace's blobs and their shapes through the plan, without running it. Returns
  // false if some shapes depend on data, so that only a run can check them.
  bool Check(Workspace& workspace);
  // The tree of steps, and Runner::Explain of each net.
  std::string Explain(Workspace& workspace);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

DOPPIO_API PlanResult RunPlan(ExecutionPlan plan, Workspace& workspace, Options options = {},
                              PlanControl control = {});

// The nets' external outputs, else the blobs that no later operator of the plan reads.
DOPPIO_API std::vector<std::string> DefaultOutputs(const ExecutionPlan& plan);

}  // namespace doppio
