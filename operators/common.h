#pragma once

// What several families of operators share.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "doppio/operators/builtin.h"

namespace doppio {

// Y = function(X), element by element.
Schema Unary(std::string type, DTypeSet dtypes, std::string doc, Expr (*function)(const Expr&));
// The same, for a function that reads arguments. The caller declares them.
Schema Unary(std::string type, DTypeSet dtypes, std::string doc,
             Expr (*function)(const OpContext&, const Expr&));
// C = function(A, B), with every form of broadcasting.
Schema Binary(std::string type, DTypeSet dtypes, std::string doc,
              Expr (*function)(const Expr&, const Expr&));

// For Schema::Gradient: the operator of the same name + "Gradient", of the output and its gradient.
void GradientFromOutput(Backward& backward);

// An argument that holds a number of TensorProto.DataType or a dtype's name.
DType DTypeArg(const OpContext& op, std::string_view name, DTypeSet allowed);
// The same for the argument `dtype`, which the net may leave out.
DType DTypeArgOr(const OpContext& op, DType fallback, DTypeSet allowed);
// Whether the argument `order` is "NHWC" rather than "NCHW".
bool IsChannelsLast(const OpContext& op);

void RequireOneDType(const Exprs& inputs);
void RequireOneShape(const Exprs& inputs);
// The lowest and highest value of bool, an integer dtype or a quantized one.
std::pair<int64_t, int64_t> IntegerRange(DType dtype);
// Fails unless `dtype` holds `value`, which comes from the argument `name`.
void RequireInRange(int64_t value, DType dtype, std::string_view name);

inline constexpr float kHighestFloat16 = 65504;

// float32 in place of a half; any other dtype is its own.
DType Widened(DType dtype);
inline Expr Widen(const Expr& x) { return Cast(x, Widened(x.dtype())); }
inline Expr Clamp(const Expr& x, const Expr& low, const Expr& high) {
  return Max(Min(x, high), low);
}

}  // namespace doppio
