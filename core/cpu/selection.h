#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "doppio/core/cpu/vector_op.h"
#include "doppio/core/loop/program.h"

namespace doppio::cpu {

// How often a value changes.
enum class Variation : uint8_t { kNever, kByTile, kByElement };

// How one instruction's value is computed.
struct Operation {
  bool is_needed = false;             // False if a compound has absorbed it.
  VectorFunction function = nullptr;  // Null for loads, indices and masks.
  int arity = 0;
  std::array<int32_t, kMaxVectorArgs> args{};  // Instructions.
};

// Chooses a function for each instruction, and compounds where they save a pass.
std::vector<Operation> SelectOperations(const Program& program,
                                        const std::vector<Variation>& variations);

}  // namespace doppio::cpu
