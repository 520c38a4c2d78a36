#include "doppio/runtime/net_runner/timing.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <ostream>
#include <string>
#include <utility>

namespace doppio::net_runner {
namespace {

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Where control flow depends on data, runs differ in their steps; each counts as a share of a run.
std::vector<StepTime> MeanSteps(Runner& runner, Workspace& workspace, int runs) {
  std::map<std::pair<size_t, std::string>, StepTime> sums;
  for (int run = 0; run < runs; ++run) {
    const std::vector<StepTime> steps = runner.Profile(workspace);
    for (size_t i = 0; i < steps.size(); ++i) {
      const auto [sum, is_new] = sums.try_emplace({i, steps[i].name}, steps[i]);
      if (!is_new) sum->second.duration_us += steps[i].duration_us;
    }
  }
  std::vector<StepTime> means;
  means.reserve(sums.size());
  for (const auto& sum : sums) means.emplace_back(sum.second).duration_us /= runs;
  return means;
}

// Slowest first.
std::vector<StepTime> TotalsByType(const std::vector<StepTime>& steps) {
  std::map<std::string, StepTime> by_type;
  for (const StepTime& step : steps) {
    StepTime& total = by_type[step.name];
    total.name = step.name;
    total.duration_us += step.duration_us;
    total.bytes += step.bytes;
  }
  std::vector<StepTime> totals;
  totals.reserve(by_type.size());
  for (const auto& total : by_type) totals.push_back(total.second);
  std::ranges::stable_sort(totals, std::greater(), &StepTime::duration_us);
  return totals;
}

double Ratio(double a, double b) { return b > 0 ? a / b : 0; }

void PrintFigures(const StepTime& step, double total_us, std::ostream& out) {
  out << std::setprecision(2) << std::setw(12) << step.duration_us << std::setprecision(1)
      << std::setw(7) << Ratio(100 * step.duration_us, total_us) << '%' << std::setw(9)
      << Ratio(static_cast<double>(step.bytes) / 1e3, step.duration_us) << "  ";
}

void PrintSteps(const std::vector<StepTime>& steps, std::ostream& out) {
  constexpr std::string_view kFigures = "\n          us   share     GB/s  ";
  double total_us = 0;
  for (const StepTime& step : steps) total_us += step.duration_us;

  out << kFigures << "device  step [operators]\n";
  for (const StepTime& step : steps) {
    PrintFigures(step, total_us, out);
    out << std::left << std::setw(8) << StrCat(step.device) << std::right << step.name;
    const Shape operators(step.operators.begin(), step.operators.end());
    out << (operators.empty() ? "" : StrCat(" ", operators)) << '\n';
  }
  out << kFigures << "operator type\n";
  for (const StepTime& total : TotalsByType(steps)) {
    PrintFigures(total, total_us, out);
    out << total.name << '\n';
  }
}

}  // namespace

Timing RunNet(const Request& request, Runner& runner, Workspace& workspace,
              Clock::time_point program_start) {
  Timing timing;
  const auto note_result = [&] {
    if (timing.first_result_ms == 0) timing.first_result_ms = MillisecondsSince(program_start);
  };
  Clock::time_point start = Clock::now();
  runner.Prepare(workspace);
  timing.prepare_ms = MillisecondsSince(start);

  for (int i = 0; i < request.warmup; ++i) {
    runner.Run(workspace);
    note_result();
  }

  const bool traces = !request.trace.empty();
  start = Clock::now();
  if (traces && !request.timed) {
    timing.traced_steps = runner.Profile(workspace);
  } else {
    for (int i = 0; i < request.iter; ++i) runner.Launch(workspace);
    runner.Wait();
  }
  timing.mean_us = 1e3 * MillisecondsSince(start) / request.iter;
  note_result();

  if (request.run_individual) timing.mean_steps = MeanSteps(runner, workspace, request.iter);
  if (traces && request.timed) timing.traced_steps = runner.Profile(workspace);
  return timing;
}

void PrintTiming(const Request& request, const Timing& timing, std::ostream& out) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << timing.mean_us << " us a run, "
       << Ratio(1e6, timing.mean_us) << " runs a second (--warmup=" << request.warmup
       << " --iter=" << request.iter << ")\n";
  if (request.run_individual) PrintSteps(timing.mean_steps, text);
  out << text.view() << std::flush;
}

}  // namespace doppio::net_runner
