#include "doppio/core/expr/unsigned.h"

#include "doppio/core/expr/node.h"

namespace doppio {

Expr Reinterpret(const Expr& x, DType dtype) { return Wrap(Stored(x), dtype); }

Expr InSignedOrder(const Expr& x) {
  return Reinterpret(x, StorageOf(x.dtype())) ^
         (x.dtype() == DType::kUInt32 ? INT32_MIN : INT64_MIN);
}

// Half of the dividend is a signed number, and twice its quotient is short by at most one.
Expr UnsignedQuotient(const Expr& a, const Expr& b) {
  const Expr divisor = Cast(b, DType::kInt64);
  if (a.dtype() == DType::kUInt32) return Cast(Cast(a, DType::kInt64) / divisor, a.dtype());
  const Expr half = ShiftRight(Cast(a, DType::kInt64), 1);
  const Expr guess = Cast(Where(divisor < 0, 0, half / divisor * 2), a.dtype());
  return guess + Cast(a - guess * b >= b, a.dtype());
}

Expr UnsignedCast(const Expr& x, DType dtype) {
  constexpr double kSignBit = 0x1p63;
  if (x.dtype() == DType::kUInt32)
    return Cast(Cast(Reinterpret(x, DType::kInt32), DType::kInt64) & UINT32_MAX, dtype);
  if (x.dtype() == DType::kUInt64) {
    const Expr bits = Reinterpret(x, DType::kInt64);
    if (!kFloatTypes.contains(dtype)) return Cast(bits, dtype);
    // The lowest bit stays, so that the half rounds as the whole would.
    return Where(bits < 0, Cast(ShiftRight(bits, 1) | (bits & 1), dtype) * 2, Cast(bits, dtype));
  }
  if (dtype == DType::kUInt32)
    return Reinterpret(Cast(Cast(x, DType::kInt64), DType::kInt32), dtype);
  if (!kFloatTypes.contains(x.dtype())) return Reinterpret(Cast(x, DType::kInt64), dtype);
  const Expr real = Cast(x, DType::kFloat64);
  return Reinterpret(Where(real >= kSignBit, Cast(real - kSignBit, DType::kInt64) ^ INT64_MIN,
                           Cast(real, DType::kInt64)),
                     dtype);
}

}  // namespace doppio
