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
    // With neither of these, a stage writes it.
    Tensor constant{};
    int reshapes = -1;  // An earlier local, which must lie in row-major order.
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

// Gives the code with which a loop reports a cause of failure.
using FaultCodes = std::function<int32_t(const char* cause)>;

Lowered Lower(const Exprs& outputs, int num_inputs, const FaultCodes& fault_code);

}  // namespace doppio
