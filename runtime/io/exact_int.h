#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "doppio/core/error.h"

namespace doppio::io {

// For an integer that a file holds as a float.
inline int32_t ExactInt32(double value, std::string_view what) {
  Require(value == std::trunc(value) && value >= INT32_MIN && value <= INT32_MAX, what, " is ",
          value, ", and must be a 32-bit integer");
  return static_cast<int32_t>(value);
}

}  // namespace doppio::io
