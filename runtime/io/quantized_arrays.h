// In a file of plain arrays, a quantized tensor's parameters stand beside its integers.
#pragma once

#include "doppio/core/tensor.h"

namespace doppio::io {

void JoinQuantized(NamedTensors& arrays);
NamedTensors WithQuantizationArrays(const NamedTensors& tensors);

}  // namespace doppio::io
