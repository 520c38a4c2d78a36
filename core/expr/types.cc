// Literals, casts, and the dtype in which an expression is computed.

#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "doppio/core/expr/node.h"

#include "doppio/core/expr/unsigned.h"

namespace doppio {
namespace {

using Number = std::variant<int64_t, double>;

constexpr DTypeSet kSmallIntegers = {DType::kUInt8, DType::kInt8, DType::kUInt16, DType::kInt16};

const Number& NumberOf(const Expr& literal) {
  return std::get<ExprNode::Literal>(literal.node()->what).value;
}

NodePtr Bits(DType dtype, uint64_t bits) {
  const size_t unused = 64 - 8 * SizeOf(dtype);
  return Apply(Primitive::kConstant, dtype, {}, bits << unused >> unused);
}

bool InRange(int64_t value, DType dtype) {
  return VisitDType(dtype, [&]<class T>(T) {
    if constexpr (std::is_same_v<T, bool>) {
      return value == 0 || value == 1;
    } else if constexpr (std::is_integral_v<T>) {
      return std::in_range<T>(value);
    }
    return false;
  });
}

// The number as a constant of `dtype`, or null if no integer of that dtype equals it.
NodePtr Represent(const Number& number, DType dtype) {
  const auto as = [&]<class T>(T) { return std::visit([](auto n) { return T(n); }, number); };
  if (dtype == DType::kFloat64) return Bits(dtype, std::bit_cast<uint64_t>(as(double{})));
  if (kFloatTypes.contains(dtype)) {
    const auto bits = std::bit_cast<uint32_t>(as(float{}));
    return Bits(bits == 0 ? dtype : DType::kFloat32, bits);
  }
  const double real = as(double{});
  if (std::holds_alternative<double>(number) &&
      (real != std::trunc(real) || std::abs(real) >= 0x1p63)) {
    return nullptr;
  }
  return InRange(as(int64_t{}), dtype) ? Bits(StorageOf(dtype), as(int64_t{})) : nullptr;
}

// A literal in the dtype of `other`.
Expr Adopt(const Expr& literal, const Expr& other) {
  if (kQuantizedTypes.contains(other.dtype())) {
    return Quantize(BroadcastTo(Cast(literal, DType::kFloat32), other.shape()), other.dtype(),
                    other.spec().quantization);
  }
  NodePtr node = Represent(NumberOf(literal), other.dtype());
  if (node == nullptr) {
    Fail("the number ", std::visit([](auto n) { return StrCat(n); }, NumberOf(literal)),
         " is not a value of ", other.dtype());
  }
  return Wrap(std::move(node), other.dtype());
}

// The next dtype on the way from one to another.
DType NextStop(DType from, DType to) {
  if (from == DType::kBool) return DType::kUInt8;
  if (kSmallIntegers.contains(from)) return DType::kInt32;
  if (kHalfTypes.contains(from)) return DType::kFloat32;
  if (kSmallIntegers.contains(to)) return from == DType::kInt32 ? to : DType::kInt32;
  if (kHalfTypes.contains(to)) {
    if (from == DType::kFloat32) return to;
    return from == DType::kFloat64 ? DType::kFloat32 : DType::kFloat64;
  }
  const bool has_no_direct_cast = (from == DType::kInt64 && to == DType::kFloat32) ||
                                  (from == DType::kFloat32 && to == DType::kInt64);
  return has_no_direct_cast ? DType::kFloat64 : to;
}

}  // namespace

Expr Expr::Literal(int64_t number) {
  return Wrap(MakeNode({ExprNode::Literal{number}, DType::kInt64}), DType::kInt64);
}

Expr Expr::Literal(double number) {
  return Wrap(MakeNode({ExprNode::Literal{number}, DType::kFloat32}), DType::kFloat32);
}

bool IsLiteral(const Expr& x) { return std::holds_alternative<ExprNode::Literal>(x.node()->what); }

Expr Typed(const Expr& x) { return IsLiteral(x) ? Adopt(x, x) : x; }

std::pair<Expr, Expr> Unify(const Expr& a, const Expr& b) {
  if (IsLiteral(a) && IsLiteral(b)) {
    const Expr& leader = a.dtype() == DType::kFloat32 ? a : b;
    return {Adopt(a, leader), Adopt(b, leader)};
  }
  if (IsLiteral(a)) return {Adopt(a, b), b};
  if (IsLiteral(b)) return {a, Adopt(b, a)};
  Require(a.dtype() == b.dtype(), "the dtypes ", a.dtype(), " and ", b.dtype(),
          " differ; Cast one to the other");
  return {a, b};
}

NodePtr Widened(const Expr& x) {
  const NodePtr node = Typed(x).node();
  return kHalfTypes.contains(node->dtype) ? Convert(node, DType::kFloat32) : node;
}

NodePtr Stored(const Expr& x) { return Convert(Typed(x).node(), StorageOf(x.dtype())); }

void RequireDType(const Expr& x, DTypeSet dtypes, const char* function) {
  if (dtypes.contains(x.dtype())) return;
  Fail(
      function, " is not defined for ", x.dtype(), "; ",
      kQuantizedTypes.contains(x.dtype()) ? "Dequantize it" : StrCat("Cast it to one of ", dtypes));
}

NodePtr Convert(const NodePtr& node, DType dtype) {
  if (node->dtype == dtype) return node;
  if (dtype == DType::kBool) {
    const NodePtr number = Widened(Wrap(node, node->dtype));
    return Apply(Primitive::kNe, dtype, {number, Bits(number->dtype, 0)});
  }
  // These are exact in float32, so they need no detour through float64.
  if (kHalfTypes.contains(dtype) && kSmallIntegers.contains(node->dtype)) {
    return Convert(Convert(node, DType::kFloat32), dtype);
  }
  const DType next = NextStop(node->dtype, dtype);
  const bool rounds_again =
      next != dtype && kFloatTypes.contains(dtype) && SizeOf(node->dtype) == 8;
  return Convert(Apply(rounds_again ? Primitive::kCastToOdd : Primitive::kCast, next, {node}),
                 dtype);
}

Expr Cast(const Expr& x, DType dtype) {
  if (x.dtype() == dtype && !IsLiteral(x)) return {Stored(x), x.spec()};
  Require(!kQuantizedTypes.contains(dtype), "a cast to ", dtype, " needs a scale; use Quantize");
  if (IsWideUnsigned(x) || kWideUnsignedTypes.contains(dtype)) return UnsignedCast(x, dtype);
  RequireDType(x, kPlainTypes, "Cast");
  NodePtr node = x.node();
  if (IsLiteral(x)) {
    node = kHalfTypes.contains(dtype) ? nullptr : Represent(NumberOf(x), dtype);
    const bool is_real = x.dtype() == DType::kFloat32;
    if (node == nullptr) node = Represent(NumberOf(x), is_real ? DType::kFloat64 : DType::kInt64);
  }
  return Wrap(Convert(node, dtype), dtype);
}

}  // namespace doppio
