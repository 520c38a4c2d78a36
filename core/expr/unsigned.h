#pragma once

// uint32 and uint64, in terms of the signed integers that hold their bits.

#include "doppio/core/expr.h"

namespace doppio {

inline bool IsWideUnsigned(const Expr& x) { return kWideUnsignedTypes.contains(x.dtype()); }

// The same bits under another integer dtype of that size.
Expr Reinterpret(const Expr& x, DType dtype);

// Signed integers that are in the same order, and the way back.
Expr InSignedOrder(const Expr& x);
inline Expr FromSignedOrder(const Expr& x, DType dtype) {
  return Reinterpret(InSignedOrder(Reinterpret(x, dtype)), dtype);
}

Expr UnsignedQuotient(const Expr& a, const Expr& b);

// For where either dtype is one of the two.
Expr UnsignedCast(const Expr& x, DType dtype);

}  // namespace doppio
