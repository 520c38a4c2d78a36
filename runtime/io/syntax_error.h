#pragma once

#include <string>
#include <string_view>

namespace doppio::io {

// As protobuf's text parser reports it.
struct SyntaxError {
  int line = 0;  // From 0; -1 if the fault is in no one place.
  int column = 0;
  std::string message{};
};

// The place, the cause, the likely fix, and the line itself.
std::string Describe(const SyntaxError& error, const std::string& file, std::string_view text);

}  // namespace doppio::io
