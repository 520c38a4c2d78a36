#pragma once

// Dtypes as arguments name them, their ranges, and the wider ones that halves are computed in.

#include <string_view>
#include <utility>

#include "doppio/operators/builtin.h"

namespace doppio {

// An argument that holds a number of TensorProto.DataType or a dtype's name.
DType DTypeArg(const OpContext& op, std::string_view name, DTypeSet allowed);
// The same for the argument `dtype`, which the net may leave out.
DType DTypeArgOr(const OpContext& op, DType fallback, DTypeSet allowed);
// The lowest and highest value of bool, an integer dtype or a quantized one.
std::pair<int64_t, int64_t> IntegerRange(DType dtype);
// Fails unless `dtype` holds `value`, which comes from the argument `name`.
void RequireInRange(int64_t value, DType dtype, std::string_view name);
void RequireInRange(float value, DType dtype, std::string_view name);
inline constexpr float kHighestFloat16 = 65504;
// float32 in place of a half; any other dtype is its own.
DType Widened(DType dtype);
inline Expr Widen(const Expr& x) { return Cast(x, Widened(x.dtype())); }
// The part itself, if it has this dtype.
Part CastPart(Composer& op, const Part& part, DType dtype);

}  // namespace doppio
