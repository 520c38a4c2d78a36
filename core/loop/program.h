#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "doppio/core/dtype.h"

namespace doppio {

// What the engines of both devices implement. Expr reduces everything else to these, so the two
// agree by construction. "Numbers" are the six integer dtypes, float32 and float64: a half is only
// loaded, stored, selected and cast, and a quantized tensor is its integers. A bool is 0 or 1.
enum class Primitive : uint8_t {
  kLoad,      // Input number `immediate`.
  kConstant,  // The element's bits are the low bytes of `immediate`.
  kIndex,     // The int64 value of the affine function number `immediate`.
  kMask,      // Whether that value is >= 0.

  // kLoad, moved along the input's indexed dimensions by up to three int64, which are in range.
  kLoadAt,
  // (int64 index, int64 size): the index. One outside [0, size) gives 0, and writes `immediate` to
  // the status word.
  kCheckIndex,

  // Of the operand over each row of the loop; for int32, int64, float32 and float64. Terms 2i and
  // 2i + 1 meet, then those results in the same way, and so on. The extremes pass NaN on.
  kRowSum,
  kRowMax,
  kRowMin,

  // From the dtype of the operand. The pairs are: bool -> uint8; {uint8, int8, uint16, int16} <->
  // int32; int32 <-> {int64, float32, float64}; int64 <-> float64; float32 <-> {float16, bfloat16,
  // float64}. Integers wrap; to a float rounds to nearest even; from a float truncates and
  // saturates, and NaN gives 0.
  kCast,
  // int64 -> float64 or float64 -> float32, toward zero, with the last bit set if that was
  // inexact. A later cast to a narrower float then rounds as one direct cast would.
  kCastToOdd,

  kAdd,  // Numbers.
  kSub,
  kMul,
  // int32, int64 and floats. Integers truncate, and the lowest over -1 is the lowest. A zero
  // divisor writes `immediate` to the status word, and gives any value.
  kDiv,
  kMin,  // Numbers: a < b || a != a ? a : b.
  kMax,  // Numbers: a > b || a != a ? a : b.
  kNeg,  // Floats: flips the sign bit.
  kAbs,  // Floats: clears the sign bit.

  kEq,  // Numbers, to bool.
  kNe,
  kLt,
  kLe,
  kSelect,  // A bool, then two operands of any dtype.

  kAnd,  // Bool and integers.
  kOr,
  kXor,
  kShiftRight,  // int32 and int64, by `immediate` bits, with zeros from the left.

  // (float32 x, float32 1 / scale, int32 zero point) to uint8 or int8, as Quantize in expr.h.
  kQuantize,
  // (uint8 or int8 q, float32 scale, int32 zero point) to float32(q - zero point) * scale.
  kDequantize,

  kSqrt,  // float32 and float64, from here on.
  kFloor,
  kCeil,
  kRound,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kErf,
  kCbrt,
  kPow,        // Exponents of 2 and 3 give products.
  kNormalCdf,  // These two are for float32 alone.
  kSigmoid,
};

struct Instruction {
  Primitive primitive = Primitive::kConstant;
  DType dtype = DType::kFloat32;               // Of the result.
  std::array<int32_t, 3> args = {-1, -1, -1};  // Earlier instructions, then -1.
  uint64_t immediate = 0;

  // For the first two, `immediate` numbers an input or an affine function.
  bool reads_input() const { return primitive == Primitive::kLoad || is_indexed(); }
  bool reads_affine() const {
    return primitive == Primitive::kIndex || primitive == Primitive::kMask;
  }
  bool is_indexed() const { return primitive == Primitive::kLoadAt; }
  bool reduces() const {
    return primitive >= Primitive::kRowSum && primitive <= Primitive::kRowMin;
  }
  bool has_fault_code() const {
    return primitive == Primitive::kCheckIndex ||
           (primitive == Primitive::kDiv && kIntegerTypes.contains(dtype));
  }
  // The args that it has.
  std::span<int32_t> operands() { return {args.begin(), std::ranges::find(args, -1)}; }
  std::span<const int32_t> operands() const { return {args.begin(), std::ranges::find(args, -1)}; }

  auto operator<=>(const Instruction&) const = default;
};

// What is computed for one element.
struct Program {
  std::vector<Instruction> code{};
  std::vector<int32_t> results{};  // The instruction that each output stores.

  bool operator==(const Program&) const = default;
};

// Merges equal instructions, resolves each kSelect and kPow that a constant decides, and drops what
// no result needs. The numbers of inputs and affine functions stay.
DOPPIO_API Program Simplify(const Program& program);

// For each instruction, its phase: the most reductions on a path that ends with it.
DOPPIO_API std::vector<int> Phases(const Program& program);

}  // namespace doppio
