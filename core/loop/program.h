#pragma once

#include <array>
#include <cstdint>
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
  kPow,
  kNormalCdf,  // float32 alone.
};

struct Instruction {
  Primitive primitive = Primitive::kConstant;
  DType dtype = DType::kFloat32;               // Of the result.
  std::array<int32_t, 3> args = {-1, -1, -1};  // Earlier instructions, then -1.
  uint64_t immediate = 0;

  auto operator<=>(const Instruction&) const = default;
};

// What is computed for one element.
struct Program {
  std::vector<Instruction> code{};
  std::vector<int32_t> results{};  // The instruction that each output stores.

  bool operator==(const Program&) const = default;
};

// Merges equal instructions, resolves each kSelect on a constant, and drops what no result needs.
// The numbers of inputs and affine functions stay.
Program Simplify(const Program& program);

}  // namespace doppio
