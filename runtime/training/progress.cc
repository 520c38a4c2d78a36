#include "doppio/runtime/training/progress.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace doppio {
namespace {

// In runs of nets. Infinite if the data decide.
double TotalWork(const RunningStep& step);

double WorkOfAnIteration(const RunningStep& step) {
  auto work = static_cast<double>(step.nets.size());
  for (const RunningStep* substep : step.substeps) work += TotalWork(*substep);
  return work;
}

double TotalWork(const RunningStep& step) {
  if (!step.iterations) return std::numeric_limits<double>::infinity();
  return *step.iterations == 0 ? 0
                               : static_cast<double>(*step.iterations) * WorkOfAnIteration(step);
}

double WorkDone(const RunningStep& step) {
  if (step.is_done()) return TotalWork(step);
  double work = static_cast<double>(step.iteration) * WorkOfAnIteration(step);
  const int next = step.next_part - step.first_body_part();
  for (int i = 0; i < std::ssize(step.substeps); ++i) {
    const RunningStep& substep = *step.substeps[i];
    work += !step.is_concurrent && i < next ? TotalWork(substep) : WorkDone(substep);
  }
  return work;
}

// Of concurrent ones, the first that has not ended.
const RunningStep* RunningSubstep(const RunningStep& step) {
  if (step.substeps.empty() || step.is_done()) return nullptr;
  if (!step.is_concurrent) {
    return step.substeps[std::max(step.next_part - step.first_body_part(), 0)];
  }
  const auto running = std::ranges::find(step.substeps, false, &RunningStep::is_done);
  return running != step.substeps.end() ? *running : nullptr;
}

}  // namespace

void ProgressMeter::Start(const RunningStep& step, int64_t iterations) {
  step_ = &step;
  start_ = Clock::now();
  iterations_at_start_ = iterations;
  work_at_start_ = WorkDone(step);
}

PlanProgress ProgressMeter::Measure(int64_t iterations) const {
  PlanProgress progress;
  for (const RunningStep* step = step_; step != nullptr; step = RunningSubstep(*step)) {
    progress.steps.push_back({step->name, step->iteration, step->iterations});
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  if (seconds > 0) {
    progress.iterations_per_second =
        static_cast<double>(iterations - iterations_at_start_) / seconds;
  }
  const double done = WorkDone(*step_);
  const double total = TotalWork(*step_);
  if (step_->is_done()) {
    progress.seconds_left = 0;
  } else if (std::isfinite(total) && done > work_at_start_) {
    progress.seconds_left = seconds * std::max(total - done, 1.0) / (done - work_at_start_);
  }
  return progress;
}

Scope& ProgressMeter::scope() const {
  // A scope that another thread owns may vanish.
  const RunningStep* step = step_;
  while (!step->is_concurrent && RunningSubstep(*step) != nullptr) step = RunningSubstep(*step);
  return *step->scope;
}

}  // namespace doppio
