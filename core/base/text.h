#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"

namespace doppio {

std::string Lowercase(std::string_view text);

// In double quotes, with C's escapes for quotes, backslashes and control characters.
DOPPIO_API std::string Quoted(std::string_view text);

// "1 input", "2 inputs".
std::string Counted(int64_t count, std::string_view noun);

template <class Range>
std::string Join(const Range& parts, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& part : parts) {
    text += StrCat(first ? "" : separator, part);
    first = false;
  }
  return text;
}

}  // namespace doppio
