#pragma once

#include <cstdint>

namespace doppio {

// For n >= 0 and unit > 0.
constexpr int64_t DivideUp(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t n, int64_t unit) { return DivideUp(n, unit) * unit; }

}  // namespace doppio
