#pragma once

#include <chrono>
#include <cstdint>

#include "doppio/runtime/training/step_tree.h"

namespace doppio {

// Works out how far a step of the plan's own list has come, and how fast.
class ProgressMeter {
 public:
  using Clock = std::chrono::steady_clock;

  // `iterations` counts those of all steps that run nets.
  void Start(const RunningStep& step, int64_t iterations);
  // Leaves out the blobs. Other threads may be running the step.
  PlanProgress Measure(int64_t iterations) const;
  // That of the step which is running nets.
  Scope& scope() const;

 private:
  const RunningStep* step_ = nullptr;
  Clock::time_point start_;
  int64_t iterations_at_start_ = 0;
  double work_at_start_ = 0;
};

}  // namespace doppio
