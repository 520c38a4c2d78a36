#pragma once

#include "doppio/core/op_context.h"
#include "doppio/core/shape.h"

namespace doppio {

// The arguments of Gather, which its gradient has too.

inline int GatherAxis(const OpContext& op) {
  return CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank());
}

inline bool WrapsIndices(const OpContext& op) {
  return op.has_arg("wrap_indices") ? op.arg<bool>("wrap_indices") : GatherAxis(op) == 0;
}

}  // namespace doppio
