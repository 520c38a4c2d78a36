#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "doppio/core/loop/program.h"

namespace doppio::cuda {

// Holds where the mask of each affine function in it has the given value. Empty, it always holds.
using MaskValues = std::map<uint64_t, bool>;
// Holds where any of its cases does. Empty, it never holds.
using Need = std::vector<MaskValues>;

// For each instruction, the elements at which a result may depend on it. An instruction's operands
// are needed wherever it is, except the one that a kSelect on a kMask throws away.
std::vector<Need> FindNeeds(const Program& program);

}  // namespace doppio::cuda
