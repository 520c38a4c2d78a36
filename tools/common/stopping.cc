#include "doppio/tools/common/stopping.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <iostream>
#include <string_view>
#include <tuple>

namespace doppio::tools {
namespace {

// Seconds on the monotonic clock, or -1.
std::atomic<double> first_signal = -1;

// Launchers such as `timeout` pass one signal on twice, so only a later one means impatience.
void OnSignal(int /*signal*/) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
  double first = -1;
  if (first_signal.compare_exchange_strong(first, now) || now - first < 1) return;
  constexpr std::string_view kMessage = "\nerror: stopped in the middle of an iteration\n";
  std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(1);
}

}  // namespace

void StopOnSignals() {
  struct sigaction action{};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  // mpirun passes on SIGUSR1 as it is; after the others it soon kills its ranks.
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
}

bool IsStopAsked() { return first_signal >= 0; }

void AnnounceResumption(bool was_asked, const PlanResult& result) {
  if (!result.resumed_from.empty()) {
    std::cerr << "resumed from " << result.resumed_from.native() << '\n';
  } else if (was_asked) {
    std::cerr << "there was no checkpoint to resume from, so the plan ran from its start\n";
  }
}

void RequireFinished(const PlanResult& result) {
  Require(!result.stopped, "stopped before the end of the plan",
          result.checkpoint.empty() ? ""
                                    : "; add --resume to go on from " + result.checkpoint.native());
}

}  // namespace doppio::tools
