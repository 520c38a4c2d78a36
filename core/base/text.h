#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/error.h"

namespace doppio {

DOPPIO_API std::string Lowercase(std::string_view text);

// With C's escapes for control characters, so that a name cannot act on a terminal or forge a line.
DOPPIO_API std::string Escaped(std::string_view text, std::string_view kept = "");
// The same in double quotes, with escapes for quotes and backslashes too.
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
