#include "doppio/tools/net_runner/timing.h"

#include <algorithm>
#include <iomanip>
#include <map>
#include <ostream>
#include <string>
#include <utility>

namespace doppio::tools {
namespace {

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// A step in a loop or a branch runs any number of times; its mean is its total for a run.
std::vector<StepTime> MeanSteps(Runner& runner, Workspace& workspace, int runs) {
  std::vector<StepTime> means;
  std::map<std::pair<std::vector<int>, std::string>, size_t> places;
  for (int run = 0; run < runs; ++run) {
    for (const StepTime& step : runner.Profile(workspace)) {
      const auto [place, is_new] = places.try_emplace({step.operators, step.name}, means.size());
      if (is_new) means.push_back({step.name, step.operators, step.device});
      means[place->second].duration_us += step.duration_us;
      means[place->second].bytes += step.bytes;
    }
  }
  for (StepTime& mean : means) {
    mean.duration_us /= runs;
    mean.bytes /= runs;
  }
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
  const bool traces_last = traces && !request.timed;
  for (int i = traces_last ? 1 : 0; i < request.iter; ++i) runner.Launch(workspace);
  runner.Wait();
  if (traces_last) timing.traced_steps = runner.Profile(workspace);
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

}  // namespace doppio::tools
