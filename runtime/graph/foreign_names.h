#pragma once

#include <string>
#include <string_view>

#include "doppio/core/arguments.h"

namespace doppio {

// Which of `types` does what PyTorch, NumPy or ONNX calls `name`; empty if that is not known.
std::string OwnNameFor(std::string_view name, const Strings& types);

}  // namespace doppio
