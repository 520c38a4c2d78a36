#pragma once

#include <string>
#include <string_view>

#include "doppio/core/loop/program.h"

namespace doppio::cuda {

// The prelude's type that holds an element.
std::string_view TypeName(DType dtype);

// The CUDA C++ for an instruction that has operands. Instruction i is the variable "v<i>".
std::string Expression(const Program& program, const Instruction& instruction);

}  // namespace doppio::cuda
