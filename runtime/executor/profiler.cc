#include "doppio/runtime/executor/profiler.h"

#include <algorithm>
#include <map>
#include <utility>

namespace doppio {

void Profiler::AddMark(const DeviceQueue& queue) {
  Mark& mark = marks_.emplace_back();
  if (queue.gpu != nullptr) {
    mark.event = queue.gpu->CreateEvent(true);
    mark.event->Record(queue.stream);
  }
  mark.time = Clock::now();
}

void Profiler::Start(const DeviceQueue& queue) { AddMark(queue); }

void Profiler::Stop(const DeviceQueue& queue, StepTime step) {
  AddMark(queue);
  step.device = queue.device;
  steps_.push_back(std::move(step));
}

void Profiler::Stop(const DeviceQueue& queue, const Executable& executable, int step) {
  Stop(queue, {});
  const Node& node = executable.graph.nodes[step];
  StepTime& time = steps_.back();
  time.name = executable.steps[step].name;
  time.operators = node.operators;
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId id : *values) {
      const Value& value = executable.graph.values[id];
      time.bytes += static_cast<int64_t>(std::min(value.spec.bytes(), value.extent_bytes()));
    }
  }
}

std::vector<StepTime> Profiler::Finish() {
  // A GPU's times count from its first mark, which it reached about when that was queued.
  std::map<Device, const Mark*> first_marks;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Mark& first = *first_marks.emplace(steps_[i].device, &marks_[2 * i]).first->second;
    const auto microseconds = [&](const Mark& mark) {
      const bool on_gpu = mark.event != nullptr;
      const std::chrono::duration<double, std::micro> host = (on_gpu ? first : mark).time - begin_;
      return host.count() + (on_gpu ? mark.event->MicrosecondsSince(*first.event) : 0);
    };
    steps_[i].start_us = microseconds(marks_[2 * i]);
    steps_[i].duration_us = microseconds(marks_[2 * i + 1]) - steps_[i].start_us;
  }
  return std::move(steps_);
}

}  // namespace doppio
