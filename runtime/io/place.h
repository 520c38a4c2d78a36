#pragma once

#include <new>
#include <string_view>

#include "doppio/core/base/text.h"

namespace doppio::io {

// Calls `function`, and puts `place` in front of the message of whatever goes wrong in it.
template <class Function>
decltype(auto) At(std::string_view place, const Function& function) {
  try {
    return function();
  } catch (const Error& error) {
    Fail(Escaped(place), ": ", error.what());
  } catch (const std::bad_alloc&) {
    Fail(Escaped(place), ": out of memory");
  }
}

}  // namespace doppio::io
