#pragma once

#include <cstdint>

#include "doppio/core/cpu/vector_op.h"
#include "doppio/core/dtype.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

// So many rows of an input are folded in one pass, which spares stores and keeps loads in flight.
inline constexpr int64_t kStackDepth = 4;

// The vectorized parts of one reduction on one dtype. Arrays are dense.
struct Folds {
  // Stores the value that changes no result, and may write a granule past it.
  void (*clear)(void* to, int64_t count);
  // Folds from[i] into to[i].
  void (*combine)(void* to, const void* from, int64_t count, const Lookaheads& ahead);
  // The same for each of kStackDepth arrays, `stride` elements apart, in turn.
  void (*combine_stack)(void* to, const void* from, int64_t count, int64_t stride);
  // [rows, columns] to [rows]. `to` has room for half of `from`, and a granule more.
  void (*fold_rows)(void* to, const void* from, int64_t rows, int64_t columns);
  // [planes, rows, columns] to [planes, columns]. It overwrites `from`.
  void (*fold_columns)(void* to, void* from, int64_t planes, int64_t rows, int64_t columns);
};

// For the current instruction set.
const Folds& FindFolds(Reduction reduction, DType dtype);

}  // namespace doppio::cpu
