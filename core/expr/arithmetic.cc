#include <utility>

#include "doppio/core/expr/node.h"

#include "doppio/core/expr/unsigned.h"

namespace doppio {
namespace {

Expr Binary(Primitive primitive, const Expr& left, const Expr& right, DTypeSet dtypes,
            const char* name) {
  const auto [a, b] = Unify(left, right);
  if (!IsWideUnsigned(a) || !dtypes.contains(StorageOf(a.dtype()))) RequireDType(a, dtypes, name);
  if (IsWideUnsigned(a) && primitive == Primitive::kDiv) return UnsignedQuotient(a, b);
  if (IsWideUnsigned(a) && primitive == Primitive::kMin) return Where(a < b, a, b);
  if (IsWideUnsigned(a) && primitive == Primitive::kMax) return Where(a < b, b, a);
  const NodePtr x = Widened(a);
  return Wrap(Apply(primitive, x->dtype, {x, Widened(b)}), a.dtype());
}

// Applies a function of numbers to bools, or to integers of a width for which it is lacking.
Expr Through(DType dtype, Expr (*function)(const Expr&, const Expr&), const Expr& a,
             const Expr& b) {
  return Cast(function(Cast(a, dtype), Cast(b, dtype)), a.dtype());
}

Expr Compare(Primitive primitive, const Expr& left, const Expr& right) {
  const auto [a, b] = Unify(left, right);
  if (IsWideUnsigned(a)) return Compare(primitive, InSignedOrder(a), InSignedOrder(b));
  RequireDType(a, kPlainTypes, "a comparison");
  const auto number = [](const Expr& x) {
    return Widened(x.dtype() == DType::kBool ? Cast(x, DType::kUInt8) : x);
  };
  return Wrap(Apply(primitive, DType::kBool, {number(a), number(b)}), DType::kBool);
}

Expr OfFloat(Primitive primitive, const Expr& x, const char* name) {
  RequireDType(x, kFloatTypes, name);
  const NodePtr node = Widened(x);
  return Wrap(Apply(primitive, node->dtype, {node}), x.dtype());
}

constexpr DTypeSet kBitTypes = kBoolType | kIntegerTypes;

}  // namespace

NodePtr Apply(Primitive primitive, DType dtype, std::vector<NodePtr> args, uint64_t immediate) {
  Shape shape;
  for (const NodePtr& arg : args) shape = BroadcastShapes(shape, arg->shape);
  return MakeNode(
      {ExprNode::Apply{primitive, immediate}, dtype, std::move(shape), std::move(args)});
}

Expr operator+(const Expr& a, const Expr& b) {
  return Binary(Primitive::kAdd, a, b, kNumberTypes, "addition");
}

Expr operator-(const Expr& a, const Expr& b) {
  return Binary(Primitive::kSub, a, b, kNumberTypes, "subtraction");
}

Expr operator*(const Expr& a, const Expr& b) {
  return Binary(Primitive::kMul, a, b, kNumberTypes, "multiplication");
}

Expr operator/(const Expr& a, const Expr& b) {
  const auto [x, y] = Unify(a, b);
  if (kIntegerTypes.contains(x.dtype()) && SizeOf(x.dtype()) < sizeof(int32_t)) {
    return Through(DType::kInt32, operator/, x, y);
  }
  return Binary(Primitive::kDiv, x, y, kNumberTypes, "division");
}

Expr operator-(const Expr& x) {
  return kFloatTypes.contains(x.dtype()) ? OfFloat(Primitive::kNeg, x, "negation") : 0 - x;
}

Expr Abs(const Expr& x) {
  if (x.dtype() == DType::kUInt8 || x.dtype() == DType::kUInt16 || IsWideUnsigned(x)) return x;
  return kFloatTypes.contains(x.dtype()) ? OfFloat(Primitive::kAbs, x, "Abs") : Max(x, -x);
}

Expr Min(const Expr& a, const Expr& b) {
  return a.dtype() == DType::kBool ? a & b : Binary(Primitive::kMin, a, b, kNumberTypes, "Min");
}

Expr Max(const Expr& a, const Expr& b) {
  return a.dtype() == DType::kBool ? a | b : Binary(Primitive::kMax, a, b, kNumberTypes, "Max");
}

Expr operator==(const Expr& a, const Expr& b) { return Compare(Primitive::kEq, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return Compare(Primitive::kNe, a, b); }
Expr operator<(const Expr& a, const Expr& b) { return Compare(Primitive::kLt, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return Compare(Primitive::kLe, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }

Expr Where(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  RequireDType(condition, kBoolType, "a condition");
  auto [a, b] = Unify(if_true, if_false);
  if (kQuantizedTypes.contains(a.dtype())) {
    const Shape shape = BroadcastShapes(condition.shape(), BroadcastShapes(a.shape(), b.shape()));
    a = BroadcastTo(a, shape);
    b = BroadcastTo(b, shape);
    Require(a.spec() == b.spec(),
            "the two choices have different scales or zero points; Dequantize them");
  }
  const bool same_width = a.node()->dtype == b.node()->dtype;
  const NodePtr x = same_width ? a.node() : Widened(a);
  const NodePtr y = same_width ? b.node() : Widened(b);
  NodePtr chosen = Apply(Primitive::kSelect, x->dtype, {condition.node(), x, y});
  TensorSpec spec = {a.dtype(), chosen->shape, a.spec().quantization};
  return {std::move(chosen), std::move(spec)};
}

Expr operator&(const Expr& a, const Expr& b) {
  return Binary(Primitive::kAnd, a, b, kBitTypes, "`and`");
}

Expr operator|(const Expr& a, const Expr& b) {
  return Binary(Primitive::kOr, a, b, kBitTypes, "`or`");
}

Expr operator^(const Expr& a, const Expr& b) {
  return Binary(Primitive::kXor, a, b, kBitTypes, "`xor`");
}

Expr operator!(const Expr& x) {
  RequireDType(x, kBoolType, "`not`");
  return x ^ 1;
}

Expr ShiftRight(const Expr& x, int bits) {
  RequireDType(x, {DType::kInt32, DType::kInt64}, "ShiftRight");
  Require(bits >= 0 && static_cast<size_t>(bits) < 8 * SizeOf(x.dtype()), "cannot shift ",
          x.dtype(), " by ", bits, " bits");
  return Wrap(Apply(Primitive::kShiftRight, x.dtype(), {Widened(x)}, bits), x.dtype());
}

Expr Sqrt(const Expr& x) { return OfFloat(Primitive::kSqrt, x, "Sqrt"); }
Expr Floor(const Expr& x) { return OfFloat(Primitive::kFloor, x, "Floor"); }
Expr Ceil(const Expr& x) { return OfFloat(Primitive::kCeil, x, "Ceil"); }
Expr Round(const Expr& x) { return OfFloat(Primitive::kRound, x, "Round"); }
Expr Exp(const Expr& x) { return OfFloat(Primitive::kExp, x, "Exp"); }
Expr Expm1(const Expr& x) { return OfFloat(Primitive::kExpm1, x, "Expm1"); }
Expr Log(const Expr& x) { return OfFloat(Primitive::kLog, x, "Log"); }
Expr Log1p(const Expr& x) { return OfFloat(Primitive::kLog1p, x, "Log1p"); }
Expr Sin(const Expr& x) { return OfFloat(Primitive::kSin, x, "Sin"); }
Expr Cos(const Expr& x) { return OfFloat(Primitive::kCos, x, "Cos"); }
Expr Tan(const Expr& x) { return OfFloat(Primitive::kTan, x, "Tan"); }
Expr Asin(const Expr& x) { return OfFloat(Primitive::kAsin, x, "Asin"); }
Expr Acos(const Expr& x) { return OfFloat(Primitive::kAcos, x, "Acos"); }
Expr Atan(const Expr& x) { return OfFloat(Primitive::kAtan, x, "Atan"); }
Expr Sinh(const Expr& x) { return OfFloat(Primitive::kSinh, x, "Sinh"); }
Expr Cosh(const Expr& x) { return OfFloat(Primitive::kCosh, x, "Cosh"); }
Expr Tanh(const Expr& x) { return OfFloat(Primitive::kTanh, x, "Tanh"); }
Expr Erf(const Expr& x) { return OfFloat(Primitive::kErf, x, "Erf"); }
Expr Rsqrt(const Expr& x) { return 1 / Sqrt(x); }
Expr Cbrt(const Expr& x) { return OfFloat(Primitive::kCbrt, x, "Cbrt"); }

// Neither side of a Where can overflow. The engines have the same form for float32.
Expr Sigmoid(const Expr& x) {
  if (x.dtype() != DType::kFloat64) return OfFloat(Primitive::kSigmoid, x, "Sigmoid");
  const Expr power = Exp(Where(x < 0, x, -x));
  return Where(x < 0, power, 1) / (1 + power);
}

Expr Pow(const Expr& base, const Expr& exponent) {
  return Binary(Primitive::kPow, base, exponent, kFloatTypes, "Pow");
}

}  // namespace doppio
