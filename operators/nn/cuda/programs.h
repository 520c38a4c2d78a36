#pragma once

// The programs around a layer, as nests of [rows, columns] that number their inputs as it does.

#include <optional>

#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"
#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

struct Programs {
  // Gives X, dense. It reduces along the columns, if at all.
  std::optional<LoopNest> prologue{};
  // Its input 0 is the layer's own result. Without an epilogue it is a copy of that.
  LoopNest epilogue{};
  bool has_epilogue = false;
  size_t first_output = 0;  // The epilogue's, among the layer's.
};

Programs ProgramsOf(const KernelSetup& setup);

// The epilogue from the float32 sums on: it first does what `own` says, and rounds.
LoopNest FromSums(const Programs& programs, const Epilogue& own);

}  // namespace doppio::cuda
