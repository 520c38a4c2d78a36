#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "doppio/core/expr.h"
#include "doppio/core/loop/loop.h"

namespace doppio {

// Expressions as loops: one for each reduction, one for each shape of output, and more if they are
// very large. Operands are numbered: first the operator's inputs, then the locals.
struct Lowered {
  struct Local {
    TensorSpec spec{};
    Tensor constant{};  // Otherwise a stage writes it.
  };
  struct Stage {
    Loop loop{};
    std::vector<int> inputs{};
    std::vector<int> outputs{};
  };

  std::vector<Local> locals;
  std::vector<Stage> stages;
  std::vector<int> results;  // Each is a local.
};

// `fault_code` is asked for the code with which an integer division reports a zero divisor.
Lowered Lower(const Exprs& outputs, int num_inputs, const std::function<int32_t()>& fault_code);

inline constexpr const char* kDivisionByZero = "integer division by zero";

}  // namespace doppio
