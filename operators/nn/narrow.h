#pragma once

// The product with weights that stay narrow in memory, and are widened in registers.
//
// _NarrowFC(X [..., K], W, B [O], scales?, offsets?) -> Y [..., O]
//     `bits`, `block_size`, `zero` and `has_offsets`. With 16 bits W holds halves. With 8 or 4 it
//     holds unsigned codes, of which the first is in the low bits of a byte, and a weight is
//       code * scale + offset, or without offsets (code - zero) * scale.
//     On a GPU, W has a row for each output, and the scales and offsets are [O, blocks]; X has few
//     rows. On the CPU each of them is cut into panels, [O / 16, its columns, 16], and X, the
//     scales and the offsets are float32. B has the dtype of X. The runtime may add an epilogue or
//     a prologue.

#include <optional>

#include "doppio/core/composer.h"

namespace doppio {

enum NarrowInput : uint8_t { kNarrowX, kNarrowWeights, kNarrowBias, kNarrowScales, kNarrowOffsets };

inline constexpr int64_t kNarrowPanel = 16;

// A thread of a GPU reads at least so many codes at once.
inline constexpr int kNarrowPiece = 16;

// The most rows of this dtype that a GPU multiplies at the speed at which it reads the weights.
inline int MostFewRows(DType dtype) { return kHalfTypes.contains(dtype) ? 16 : 8; }

struct NarrowWeights {
  int bits;
  Part codes;  // [O, K], or [O, K / 2] for 4 bits.
  int64_t block_size = 0;
  std::optional<Part> scales{};       // [O, blocks]
  std::optional<Part> zero_points{};  // Likewise, as float32; else all are `zero`.
  int zero = 0;
};

// x [..., K] times the transpose of the weights, plus `bias` if there is one. It has x's dtype.
Part MultiplyNarrow(Composer& op, const Part& x, const NarrowWeights& weights,
                    const std::optional<Part>& bias);

namespace cpu {
Kernel PrepareNarrowFC(KernelSetup& setup);
}  // namespace cpu

}  // namespace doppio
