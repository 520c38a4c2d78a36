#pragma once

#include <cstdint>

#include "doppio/core/dtype.h"

namespace doppio {

inline constexpr DTypeSet kIndexTypes = {DType::kInt32, DType::kInt64};

// Reads either index dtype, on either device, so that a kernel is compiled once for both.
struct Indices {
  const void* data = nullptr;
  bool is_wide = false;

  constexpr int64_t operator[](int64_t i) const {
    return is_wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

}  // namespace doppio
