#pragma once

#include <string_view>

#include "doppio/core/tensor.h"

namespace doppio::tools {

// A number or nested lists, as in JSON. It is bool, int64 if no number has a point, or float64.
Tensor ParseLiteral(std::string_view text);

}  // namespace doppio::tools
