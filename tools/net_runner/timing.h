#pragma once

#include <chrono>
#include <iosfwd>
#include <vector>

#include "doppio/runtime/runner.h"
#include "doppio/tools/net_runner/flags.h"

namespace doppio::tools {

using Clock = std::chrono::steady_clock;

struct Timing {
  double prepare_ms = 0;
  double first_result_ms = 0;  // Since the program began.
  double mean_us = 0;
  std::vector<StepTime> mean_steps{};    // For --run_individual.
  std::vector<StepTime> traced_steps{};  // For --trace.
};

// Runs the net as often as the request says, and no more.
Timing RunNet(const Request& request, Runner& runner, Workspace& workspace,
              Clock::time_point program_start);

void PrintTiming(const Request& request, const Timing& timing, std::ostream& out);

}  // namespace doppio::tools
