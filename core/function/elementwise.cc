// The elementwise functions of formulas, and the dtypes in which they work.

#include <algorithm>
#include <cmath>
#include <span>

#include "doppio/core/function/terms.h"

namespace doppio::formula {

// What is made of plain numbers alone waits for the dtype of the tensor that it meets.
struct Untyped {
  const Elementwise* function;
  Terms operands;
  bool is_real;
  int depth;
  std::map<DType, Expr> typed{};
};

namespace {

using Kind = Elementwise::Kind;
using UntypedPointer = std::shared_ptr<Untyped>;
using Wide = long double;  // It holds every int64.

bool IsFloat(DType dtype) { return kFloatTypes.contains(dtype); }

bool IsReal(const Term& term) {
  const auto* untyped = term.get<UntypedPointer>();
  return term.get<double>() != nullptr || (untyped != nullptr && (*untyped)->is_real);
}

std::optional<Expr> LiteralOf(const Term& term) {
  if (const auto* integer = term.get<int64_t>()) return Expr(*integer);
  if (const auto* real = term.get<double>()) return Expr(*real);
  return std::nullopt;
}

DType Promoted(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (IsFloat(a) != IsFloat(b)) return IsFloat(a) ? a : b;
  if (!IsFloat(a)) return DType::kInt64;
  return a == DType::kFloat64 || b == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Nothing, if there is no tensor among them.
std::optional<DType> SharedDType(std::span<const Term> terms, Kind kind) {
  std::optional<DType> dtype;
  for (const Term& term : terms) {
    if (const auto* x = term.get<Expr>()) dtype = Promoted(dtype.value_or(x->dtype()), x->dtype());
  }
  if (!dtype || IsFloat(*dtype)) return dtype;
  if (kind == Kind::kOfFloats || std::ranges::any_of(terms, IsReal)) return DType::kFloat32;
  return dtype == DType::kBool && kind == Kind::kArithmetic ? DType::kInt64 : *dtype;
}

size_t FirstValue(const Elementwise& function) { return function.kind == Kind::kChoice ? 1 : 0; }

Expr ApplyIn(const Elementwise& function, const Terms& operands, DType dtype) {
  const bool has_tensor =
      SharedDType(std::span(operands).subspan(FirstValue(function)), function.kind).has_value();
  Exprs exprs;
  for (const Term& operand : operands) {
    const std::optional<Expr> literal = LiteralOf(operand);
    if (exprs.size() < FirstValue(function)) {
      exprs.push_back(Cast(TensorOf(operand), DType::kBool));
    } else {
      exprs.push_back(literal && has_tensor ? *literal : TensorOf(operand, dtype));
    }
  }
  return function.apply(exprs);
}

std::optional<Term> Folded(const Elementwise& function, const Terms& operands) {
  std::vector<Wide> numbers;
  for (const Term& term : operands) {
    if (const auto* integer = term.get<int64_t>()) numbers.push_back(*integer);
    if (const auto* real = term.get<double>()) numbers.push_back(*real);
  }
  if (function.fold == nullptr || numbers.size() < operands.size()) return std::nullopt;
  const Wide result = function.fold(numbers.front(), numbers.back());
  if (function.kind == Kind::kOfFloats || std::ranges::any_of(operands, IsReal))
    return Term{static_cast<double>(result)};
  Require(result >= -0x1p63L && result < 0x1p63L, "the result is not an int64");
  return Term{static_cast<int64_t>(result)};
}

Expr FloorDivide(const Expr& a, const Expr& b) {
  const Expr quotient = a / b;
  if (IsFloat(quotient.dtype())) return Floor(quotient);
  const Expr rest = a - quotient * b;
  const Expr divisor = Cast(b, quotient.dtype());
  return Where((rest != 0) & ((rest < 0) != (divisor < 0)), quotient - 1, quotient);
}

Expr Invert(const Expr& x) { return x.dtype() == DType::kBool ? !x : x ^ Cast(-1, x.dtype()); }

Expr IsNan(const Expr& x) { return x != x; }  // NOLINT(misc-redundant-expression)

Expr Sign(const Expr& x) {
  return Where(IsNan(x), x, Cast(x > 0, x.dtype()) - Cast(x < 0, x.dtype()));
}

template <Expr (*kFunction)(const Expr&)>
Elementwise OfOne(Kind kind = Kind::kOfFloats) {
  return {1, kind, [](const Exprs& in) { return kFunction(in[0]); }};
}

template <Expr (*kFunction)(const Expr&, const Expr&)>
Elementwise OfTwo(Kind kind, Wide (*fold)(Wide, Wide) = nullptr) {
  return {2, kind, [](const Exprs& in) { return kFunction(in[0], in[1]); }, fold};
}

Expr Minus(const Expr& a, const Expr& b) { return a - b; }
Expr Modulo(const Expr& a, const Expr& b) { return a - FloorDivide(a, b) * b; }

}  // namespace

// clang-format off
const std::map<std::string, Elementwise, std::less<>>& ElementwiseFunctions() {
  using enum Elementwise::Kind;
  static const std::map<std::string, Elementwise, std::less<>> kFunctions = {
      {"+", OfTwo<(operator+)>(kArithmetic, [](Wide a, Wide b) { return a + b; })},
      {"-", OfTwo<Minus>(kArithmetic, [](Wide a, Wide b) { return a - b; })},
      {"*", OfTwo<(operator*)>(kArithmetic, [](Wide a, Wide b) { return a * b; })},
      {"/", OfTwo<(operator/)>(kOfFloats, [](Wide a, Wide b) { return a / b; })},
      {"//", OfTwo<FloorDivide>(kArithmetic, [](Wide a, Wide b) { return std::floor(a / b); })},
      {"%", OfTwo<Modulo>(kArithmetic, [](Wide a, Wide b) { return a - std::floor(a / b) * b; })},
      {"pow", OfTwo<Pow>(kOfFloats, [](Wide a, Wide b) { return std::pow(a, b); })},
      {"minimum", OfTwo<Min>(kArithmetic, [](Wide a, Wide b) { return a < b || a != a ? a : b; })},
      {"maximum", OfTwo<Max>(kArithmetic, [](Wide a, Wide b) { return a > b || a != a ? a : b; })},
      {"negative", {1, kArithmetic, [](const Exprs& in) { return -in[0]; },
                    [](Wide a, Wide) { return -a; }}},
      {"where", {3, kChoice, [](const Exprs& in) { return Where(in[0], in[1], in[2]); }}},
      {"clip", {3, kArithmetic, [](const Exprs& in) { return Min(Max(in[0], in[1]), in[2]); }}},
      {"isnan", OfOne<IsNan>(kComparison)},
      {"==", OfTwo<(operator==)>(kComparison)}, {"!=", OfTwo<(operator!=)>(kComparison)},
      {"<", OfTwo<(operator<)>(kComparison)}, {"<=", OfTwo<(operator<=)>(kComparison)},
      {">", OfTwo<(operator>)>(kComparison)}, {">=", OfTwo<(operator>=)>(kComparison)},
      {"&", OfTwo<(operator&)>(kOfBits)}, {"|", OfTwo<(operator|)>(kOfBits)},
      {"^", OfTwo<(operator^)>(kOfBits)}, {"invert", OfOne<Invert>(kOfBits)},
      {"abs", OfOne<Abs>(kArithmetic)}, {"sign", OfOne<Sign>(kArithmetic)},
      {"sqrt", OfOne<Sqrt>()}, {"rsqrt", OfOne<Rsqrt>()}, {"cbrt", OfOne<Cbrt>()},
      {"floor", OfOne<Floor>()}, {"ceil", OfOne<Ceil>()}, {"round", OfOne<Round>()},
      {"exp", OfOne<Exp>()}, {"expm1", OfOne<Expm1>()},
      {"log", OfOne<Log>()}, {"log1p", OfOne<Log1p>()},
      {"sin", OfOne<Sin>()}, {"cos", OfOne<Cos>()}, {"tan", OfOne<Tan>()},
      {"asin", OfOne<Asin>()}, {"acos", OfOne<Acos>()}, {"atan", OfOne<Atan>()},
      {"sinh", OfOne<Sinh>()}, {"cosh", OfOne<Cosh>()}, {"tanh", OfOne<Tanh>()},
      {"erf", OfOne<Erf>()}, {"normalcdf", OfOne<NormalCdf>()}, {"sigmoid", OfOne<Sigmoid>()}};
  return kFunctions;
}
// clang-format on

Term ApplyElementwise(const Elementwise& function, const Terms& operands) {
  constexpr int kDeepestUntyped = 200;
  const std::span values = std::span(operands).subspan(FirstValue(function));
  if (const auto dtype = SharedDType(values, function.kind))
    return {ApplyIn(function, operands, *dtype)};
  if (std::optional<Term> number = Folded(function, operands)) return *number;

  const bool is_real = function.kind == Kind::kOfFloats || std::ranges::any_of(values, IsReal);
  if (function.kind == Kind::kComparison || function.kind == Kind::kOfBits)
    return {ApplyIn(function, operands, is_real ? DType::kFloat64 : DType::kInt64)};
  int depth = 1;
  for (const Term& term : values) {
    if (const auto* inner = term.get<UntypedPointer>())
      depth = std::max(depth, (*inner)->depth + 1);
  }
  Require(depth <= kDeepestUntyped, "functions of plain numbers nest past the limit of ",
          kDeepestUntyped);
  return {std::make_shared<Untyped>(Untyped{&function, operands, is_real, depth})};
}

Exprs InOneDType(const Terms& terms) {
  const DType dtype = SharedDType(terms, Kind::kChoice).value_or(DType::kFloat32);
  Exprs exprs;
  for (const Term& term : terms) exprs.push_back(TensorOf(term, dtype));
  return exprs;
}

Expr TensorOf(const Term& term) {
  if (const auto* x = term.get<Expr>()) return *x;
  return TensorOf(term, IsReal(term) ? DType::kFloat32 : DType::kInt64);
}

Expr TensorOf(const Term& term, DType dtype) {
  if (const auto* x = term.get<Expr>()) return x->dtype() == dtype ? *x : Cast(*x, dtype);
  if (dtype == DType::kBool || (IsReal(term) && !IsFloat(dtype)))
    return Cast(TensorOf(term), dtype);
  // Unlike a cast, the product keeps a half's number in float32.
  if (const std::optional<Expr> literal = LiteralOf(term)) return Cast(1, dtype) * *literal;
  const auto* pointer = term.get<UntypedPointer>();
  Require(pointer != nullptr, "a tensor or a number is needed here");
  Untyped& untyped = **pointer;
  if (!untyped.typed.contains(dtype))
    untyped.typed.emplace(dtype, ApplyIn(*untyped.function, untyped.operands, dtype));
  return untyped.typed.at(dtype);
}

}  // namespace doppio::formula
