#pragma once

#include <cstdint>

#include "doppio/core/cpu/plain_nest.h"
#include "doppio/core/cpu/vector_op.h"
#include "doppio/core/dtype.h"

namespace doppio::cpu {

// So many rows of an input are folded in one pass, which spares stores and keeps loads in flight.
inline constexpr int64_t kStackDepth = 4;

inline constexpr int64_t kFoldedAtOnce = 8;

// The vectorized parts of one reduction on one dtype. Arrays are dense.
//
// All follow one tree: elements 2i and 2i + 1 meet, then those results in the same way, and so on.
// So a sum's bits depend on no vector width, layout or cut at a power of two, nor on zeros at its
// end.
struct Folds {
  // Stores the value that changes no result, and may write a granule past it.
  void (*clear)(void* to, int64_t count);
  // Folds from[i] into to[i].
  void (*combine)(void* to, const void* from, int64_t count, const Lookaheads& ahead);
  // The same for the fold of kStackDepth arrays, `stride` elements apart.
  void (*combine_stack)(void* to, const void* from, int64_t count, int64_t stride);
  // [rows, columns] to [rows]. `to` has room for half of `from`, and a granule more.
  void (*fold_rows)(void* to, const void* from, int64_t rows, int64_t columns);
  // [planes, rows, columns] to [planes, rows / kFoldedAtOnce, columns], rounded up.
  void (*fold_columns)(void* to, const void* from, int64_t planes, int64_t rows, int64_t columns);
};

// For the current instruction set.
const Folds& FindFolds(Reduction reduction, DType dtype);

}  // namespace doppio::cpu
