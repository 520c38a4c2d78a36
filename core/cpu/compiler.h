#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "doppio/core/cpu/box.h"
#include "doppio/core/cpu/folds.h"
#include "doppio/core/cpu/moves.h"
#include "doppio/core/cpu/plain_nest.h"
#include "doppio/core/cpu/tiling.h"
#include "doppio/core/cpu/vector_op.h"

namespace doppio::cpu {

// A value that no op computes.
struct Source {
  Primitive primitive;  // kLoad, kIndex or kMask.
  int32_t index;        // Of the input or the affine function.
  int32_t slot;
};

// Where an output's elements are once the ops have run.
struct Sink {
  int32_t slot;
  // Whether an op computes them, and so can write straight to the tensor.
  bool is_direct;
  // The inputs that are read after that op, a bit for each. None of them may be that tensor.
  uint64_t later_inputs = 0;
  bool is_read_again = false;
};

// A share of a later tile of a dense input.
struct Prefetch {
  int32_t slot = -1;  // The input's, or negative for none.
  int32_t bytes_per_granule = 0;
  int32_t share = 0;
  int64_t distance = 0;  // In bytes, from this tile to the later one.
};

// A slot that has an element for each of the tile's, and outlives the ops.
struct Cursor {
  int32_t slot;
  int32_t size;
};

// What is done for one tile.
struct Routine {
  std::vector<Source> sources{};
  std::vector<VectorOp> ops{};
  std::vector<Sink> sinks{};  // One an output, the reduced one aside.
  int32_t reduced_slot = -1;  // Negative if there is nothing to accumulate.
  // Two for each op and for the accumulation, or none.
  std::vector<Prefetch> prefetches{};
  std::vector<Cursor> cursors{};
};

// What a mask is over one tile.
enum class MaskState : uint8_t { kMixed, kTrue, kFalse };
inline constexpr int kMaskStates = 3;

struct CompiledLoop {
  Tiling tiling;
  const Moves* moves = nullptr;
  const Folds* folds = nullptr;  // Null without a reduction.
  std::vector<Operand> inputs{};
  std::vector<Operand> outputs{};
  std::vector<Operand> affines{};

  // Computes the values that never change, once a thread.
  Routine prologue{};
  // The affine functions of the masks that choose a routine. The routine's number has their
  // MaskStates for digits, the first mask's highest.
  std::vector<int32_t> masks{};
  std::vector<Routine> routines{};

  // Where each slot's buffer lies in a thread's scratch.
  std::vector<int64_t> buffer_offsets{};
  int64_t buffer_bytes = 0;

  // So many elements are whole granules of every output. It is 0 unless a tile's ends may be cut
  // off.
  int64_t cut_unit = 0;

  // These are PlanMemoryTraffic's to set.
  bool streams = false;  // Whether outputs bypass the cache.
  // If the loop only folds the columns of its input, the dimension along which strips are stacked.
  int stacked = -1;
};

// Inputs past the 63rd share a bit.
inline uint64_t InputBit(size_t input) { return uint64_t{1} << std::min<size_t>(input, 63); }

// Where a loop's operands are taken to lie. The last two are for a part of a larger loop.
enum class Traffic : uint8_t {
  kByItsSize,
  kCached,
  kStreamed,  // Its inputs are in the cache, and its outputs are to bypass it.
};

CompiledLoop Compile(const PlainNest& nest, Traffic traffic);

}  // namespace doppio::cpu
