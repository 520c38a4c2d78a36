#include "gil.h"

#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <ctime>
#include <exception>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "doppio/core/error.h"

namespace doppio::python {
namespace {

namespace nb = nanobind;
using namespace std::chrono_literals;

// Taking the GIL from a busy thread costs 5 ms, so it must be rare.
constexpr auto kPollInterval = 100ms;
constexpr auto kLongestWaitAtExit = 10s;

int calls = 0;  // Guarded by the GIL.
std::atomic<pid_t> exiting_thread = 0;
thread_local std::chrono::nanoseconds next_poll{};

// Any thread may warn while it holds a lock of the runtime's, and so must not wait for the GIL.
std::mutex warnings_mutex;
std::vector<std::string> warnings;

std::chrono::nanoseconds CoarseTime() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

struct Exiting {};

void LeaveIfExiting() {
  if (exiting_thread != 0 && exiting_thread != gettid()) throw Exiting();
}

void TranslateExiting(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Exiting&) {
    PyErr_SetNone(PyExc_SystemExit);
  }
}

void StopOtherThreads() {
  exiting_thread = gettid();
  for (const auto end = CoarseTime() + kLongestWaitAtExit; calls > 0 && CoarseTime() < end;) {
    const nb::gil_scoped_release release;
    std::this_thread::sleep_for(1ms);
  }
}

void IssueWarnings() {
  std::unique_lock lock(warnings_mutex);
  const std::vector<std::string> messages = std::exchange(warnings, {});
  lock.unlock();
  constexpr int kPackagesCaller = 2;
  for (const std::string& message : messages) {
    if (PyErr_WarnFormat(PyExc_UserWarning, kPackagesCaller, "%s", message.c_str()) != 0) {
      throw nb::python_error();
    }
  }
}

// A child would wait for ever for OpenMP's idle threads, which fork does not copy.
void EndOpenMpThreads() {
  constexpr int kSoftPause = 1;
  static auto* const pause =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));
  if (pause != nullptr) pause(kSoftPause);
}

}  // namespace

Call::Call() {
  LeaveIfExiting();
  ++calls;
}

Call::~Call() { --calls; }

void RunWithoutGil(const std::function<void()>& work) {
  const Call call;
  next_poll = CoarseTime() + kPollInterval;
  try {
    const nb::gil_scoped_release release;
    work();
  } catch (...) {
    IssueWarnings();
    throw;
  }
  IssueWarnings();
}

void Poll() {
  const auto now = CoarseTime();
  if (now < next_poll) return;
  next_poll = now + kPollInterval;
  LeaveIfExiting();
  if (gettid() != getpid()) return;  // Only the main thread handles signals.
  const nb::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void WatchProcess() {
  SetWarningHandler([](const std::string& message) {
    const std::lock_guard lock(warnings_mutex);
    warnings.push_back(message);
  });
  nb::register_exception_translator(TranslateExiting);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(StopOtherThreads));
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("before") = nb::cpp_function(EndOpenMpThreads),
      nb::arg("after_in_child") = nb::cpp_function([] { calls = 0; }));
}

}  // namespace doppio::python
