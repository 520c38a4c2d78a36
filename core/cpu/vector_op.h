#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "doppio/core/dtype.h"
#include "doppio/core/loop/program.h"

namespace doppio::cpu {

// The widest vector, in bytes. An op may read and write up to the end of the granule that holds
// an operand's last element. A value that is uniform over a tile takes just one granule.
inline constexpr int64_t kGranule = 64;

// Memory to prefetch bit by bit during a pass, so that it arrives while the core computes.
struct Lookahead {
  const std::byte* address = nullptr;  // Null for none.
  size_t bytes_per_granule = 0;        // How far to go for every kGranule elements.
};
using Lookaheads = std::array<Lookahead, 2>;

// One op's run over one tile.
struct Pass {
  void* const* slots;  // The address of each value's elements in this tile.
  int32_t* status;
  size_t count = 0;
  bool streams = false;  // The result is aligned to a granule, and should bypass the cache.
  Lookaheads ahead{};
};

inline constexpr size_t kMaxVectorArgs = 9;

struct VectorOp;
using VectorFunction = void (*)(const VectorOp& op, const Pass& pass);

// A primitive or compound, with the slots of its arguments and result.
struct VectorOp {
  VectorFunction function = nullptr;
  uint64_t immediate = 0;
  int32_t result = 0;
  uint16_t uniform_args = 0;   // A bit for each argument.
  uint16_t uniform_count = 0;  // The elements of a granule if the result is uniform, else zero.
  std::array<int32_t, kMaxVectorArgs> args{};
};

// Each of these returns the function for the current instruction set, or null if it has none.
// `operand` is the dtype of the first operand. kLoad is a copy of its argument.
VectorFunction FindArithmetic(Primitive primitive, DType operand, DType result);
VectorFunction FindConversion(Primitive primitive, DType operand, DType result);
VectorFunction FindMath(Primitive primitive, DType dtype);

// Compounds do several primitives in one pass, and round as the separate ones do.

// (a, b): Cast(primitive(Cast(a, float32), Cast(b, float32)), half).
VectorFunction FindHalfArithmetic(Primitive primitive, DType half);
// float32 (a, b, c): outer(inner(a, b), c), or outer(c, inner(a, b)) if `inner_is_second`.
VectorFunction FindChain(Primitive inner, Primitive outer, bool inner_is_second);
// float32 (a, b, c, d): first(a, b) * c, plus or times d.
VectorFunction FindScaledChain(Primitive first, Primitive add_or_mul);
// float32 (a, b, x, y): Select(comparison(a, b), x, y).
VectorFunction FindCompareAndSelect(Primitive comparison);
// (a, its scale and zero point, the same of b, 1 / scale, zero point, and `floor` if `has_floor`):
// Quantize(Max(Dequantize(a) + Dequantize(b), floor)). All but a and b must be uniform.
VectorFunction FindQuantizedAdd(DType dtype, bool has_floor);
// The rest are float32. (a, j, b, k): a * j + b * k.
VectorFunction FindSumOfProducts();
// (a, j, b, c, k): a * j + (b * c) * k, with j and k uniform.
VectorFunction FindRunningProduct();
// (a, b, c): a / (sqrt(b) + c).
VectorFunction FindOverRoot();
// (a, b, c, k, w): w + k times that, or w - k times that.
VectorFunction FindUpdateOverRoot(Primitive add_or_sub);
// (a, floor, bias, residual): max(x, floor) * NormalCdf(x) + residual, where x is a + bias.
VectorFunction FindGelu(bool has_bias, bool has_residual);

}  // namespace doppio::cpu
