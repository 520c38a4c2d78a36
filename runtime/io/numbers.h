// Numbers that a user wrote as text.
#pragma once

#include "doppio/core/tensor.h"

namespace doppio::io {

// From int64 or float64. Floats round; a number that the dtype cannot hold is an error.
DOPPIO_API Tensor Narrowed(const Tensor& numbers, DType dtype);

}  // namespace doppio::io
