#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "doppio/runtime/plan_runner.h"

namespace doppio::tools {

// A plan's progress on stderr: one line that is rewritten on a terminal, and elsewhere a plain line
// now and then.
class ProgressLine {
 public:
  explicit ProgressLine(std::vector<std::string> watched);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { End(); }

  std::chrono::milliseconds interval() const;
  void Show(const PlanProgress& progress);
  // Leaves the line as it is, and goes on to the next.
  void End();

 private:
  std::string Text(const PlanProgress& progress) const;

  const std::vector<std::string> watched_;
  const bool is_terminal_;
  bool is_open_ = false;
};

}  // namespace doppio::tools
