#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "doppio/runtime/executor/device_queues.h"
#include "doppio/runtime/executor/executable.h"
#include "doppio/runtime/runner.h"

namespace doppio {

// Times the steps of one run: by the clock on the CPU, and by events on a GPU.
class Profiler {
 public:
  void Start(const DeviceQueue& queue);
  void Stop(const DeviceQueue& queue, StepTime step);
  void Stop(const DeviceQueue& queue, const Executable& executable, int step);
  // Once the run has been waited for.
  std::vector<StepTime> Finish();

 private:
  using Clock = std::chrono::steady_clock;
  struct Mark {
    Clock::time_point time;
    std::unique_ptr<Event> event;
  };

  void AddMark(const DeviceQueue& queue);

  const Clock::time_point begin_ = Clock::now();
  std::vector<Mark> marks_;  // Two a step.
  std::vector<StepTime> steps_;
};

}  // namespace doppio
