#include "doppio/core/world/deadline.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <thread>
#include <vector>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

Seconds ReadTimeout() {
  const char* text = std::getenv("DOPPIO_TIMEOUT");
  if (text == nullptr) return std::chrono::minutes(30);
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  Require(*end == '\0' && seconds > 0, "DOPPIO_TIMEOUT is ", Quoted(text),
          "; give the number of seconds that a rank may wait for the others");
  return Seconds(seconds);
}

class Watchdog {
 public:
  // Never destroyed, as its thread never ends.
  static Watchdog& Get() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  void Add(const Deadline::Wait* wait) {
    const std::lock_guard lock(mutex_);
    waits_.push_back(wait);
  }

  void Remove(const Deadline::Wait* wait) {
    const std::lock_guard lock(mutex_);
    std::erase(waits_, wait);
  }

 private:
  Watchdog() { std::thread(&Watchdog::Watch, this).detach(); }

  [[noreturn]] void Watch() {
    while (true) {
      std::this_thread::sleep_for(std::min(timeout_ / 4, Seconds(1)));
      const std::lock_guard lock(mutex_);
      if (waits_.empty() || Clock::now() - waits_.front()->start < timeout_) continue;
      std::cerr << StrCat("error: waited ", timeout_.count(), " s for the other ranks at ",
                          waits_.front()->place,
                          "; if one is only slow, set DOPPIO_TIMEOUT to more seconds\n");
      std::_Exit(EXIT_FAILURE);
    }
  }

  const Seconds timeout_ = ReadTimeout();
  std::mutex mutex_;
  std::vector<const Deadline::Wait*> waits_;  // The oldest first.
};

}  // namespace

Deadline::Deadline(std::string_view place) : wait_{Clock::now(), place} {
  Watchdog::Get().Add(&wait_);
}

Deadline::~Deadline() { Watchdog::Get().Remove(&wait_); }

}  // namespace doppio
