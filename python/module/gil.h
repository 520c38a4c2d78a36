#pragma once

// How a call leaves the interpreter, and how Ctrl-C, warnings and the process's end reach it.

#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace doppio::python {

// Marks a call that may let go of the GIL. The interpreter ends a daemon thread that comes back too
// late by unwinding it, which aborts the process; so its exit waits for these.
class Call {
 public:
  Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();
};

void RunWithoutGil(const std::function<void()>& work);

// Afterwards, Doppio's warnings become Python's.
template <class Work>
auto WithoutGil(const Work& work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    RunWithoutGil(std::cref(work));
  } else {
    std::optional<decltype(work())> result;
    RunWithoutGil([&] { result.emplace(work()); });
    return std::move(*result);
  }
}

// For Options::poll. Now and then it runs Python's signal handlers, and throws what they raise.
void Poll();

// Hooks into Doppio's warnings, the interpreter's exit, and fork.
void WatchProcess();

}  // namespace doppio::python
