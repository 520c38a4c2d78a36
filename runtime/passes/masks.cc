#include "doppio/runtime/passes/masks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

// Of the operands' values, for the primitives of which masks are made.
std::optional<double> Folded(const Instruction& code, const std::array<double, 3>& operands) {
  const auto [a, b, c] = operands;
  const bool is_bool = code.dtype == DType::kBool;
  const bool is_small = std::abs(a) <= 1 && a == std::trunc(a);
  switch (code.primitive) {
    case Primitive::kCast:
    case Primitive::kCastToOdd:
      if (is_small && a >= 0) return a;
      if (!kFloatTypes.contains(code.dtype)) return {};
      return Tensor::From<double>({}, {a})
          .Cast(code.dtype)
          .Cast(DType::kFloat64)
          .ToVector<double>()[0];
    case Primitive::kAdd:
      return kFloatTypes.contains(code.dtype) ? std::optional(a + b) : std::nullopt;
    case Primitive::kSub:
      return kFloatTypes.contains(code.dtype) ? std::optional(a - b) : std::nullopt;
    case Primitive::kMul:
      return kFloatTypes.contains(code.dtype) ? std::optional(a * b) : std::nullopt;
    case Primitive::kEq: return a == b;
    case Primitive::kNe: return a != b;
    case Primitive::kSelect: return a != 0 ? b : c;
    case Primitive::kAnd: return is_bool ? std::optional(a * b) : std::nullopt;
    case Primitive::kOr: return is_bool ? std::optional(std::max(a, b)) : std::nullopt;
    case Primitive::kXor: return is_bool ? std::optional<double>(a != b) : std::nullopt;
    default: return {};
  }
}

class MaskReader {
 public:
  PatternInput& input() { return input_; }

  // The term as a formula of what is stored, and with `for_keys` the same for every query.
  std::optional<Expr> Rebuilt(const Term& term, bool for_keys = true) {
    const bool is_stored = term.is_stored();
    if (is_stored && term.stored().strides.end()[-2] == 0) return input_.Read(term.stored());
    std::optional<Expr> formula = FromOperands(term, for_keys);
    return !formula && is_stored && !for_keys ? input_.Read(term.stored()) : formula;
  }

  std::optional<Expr> FromOperands(const Term& term, bool for_keys) {
    const Instruction* const code = term.code();
    if (code == nullptr || --budget_ < 0) return {};
    if (term.Is(Primitive::kLoad)) return Rebuilt(term[0], for_keys);
    if (const std::optional<Affine> margin = Margin(term);
        margin && margin->base == 0 && std::ranges::min(margin->steps) >= 0)
      return Cast(1, DType::kBool);  // A position is never negative.
    if (code->reads_affine() || code->is_indexed() || code->has_fault_code()) return {};
    std::vector<NodePtr> operands;
    for (int i = 0; i < std::ssize(code->operands()); ++i) {
      const std::optional<Expr> operand = Rebuilt(term[i], for_keys);
      if (!operand) return {};
      operands.push_back(Stored(*operand));
    }
    return Wrap(Apply(code->primitive, code->dtype, std::move(operands), code->immediate),
                code->dtype);
  }

  std::optional<BandedMask> Banded(const Term& term) {
    if (const std::optional<double> number = term.Number())
      return BandedMask{.inside = *number, .outside = *number};
    if (--budget_ < 0) return {};
    const Instruction* const code = term.code();
    if (term.is_stored() ? term.stored().spec.dtype == DType::kBool
                         : code != nullptr && code->dtype == DType::kBool) {
      if (std::optional<Expr> keys = Rebuilt(term))
        return BandedMask{.keys = {.formula = std::move(keys)}, .inside = 1};
    }
    if (code == nullptr) return {};
    if (term.Is(Primitive::kLoad)) return Banded(term[0]);
    if (const std::optional<Affine> margin = Margin(term)) return HalfPlane(*margin);
    std::vector<BandedMask> operands;
    for (int i = 0; i < std::ssize(code->operands()); ++i) {
      std::optional<BandedMask> operand = Banded(term[i]);
      if (!operand) return {};
      operands.push_back(*std::move(operand));
    }
    return Combined(*code, std::move(operands));
  }

 private:
  static Affine Sum(Affine a, const Affine& b, int64_t sign) {
    a.base += sign * b.base;
    a.steps.resize(std::max(a.steps.size(), b.steps.size()));
    for (size_t d = 0; d < b.steps.size(); ++d) a.steps[d] += sign * b.steps[d];
    return a;
  }

  // A constant has no steps.
  std::optional<Affine> Linear(const Term& term) {
    if (term.Is(Primitive::kMask) || --budget_ < 0) return {};
    if (std::optional<Affine> coordinates = term.Coordinates()) return coordinates;
    const Instruction* const code = term.code();
    if (code == nullptr || (code->dtype != DType::kInt64 && code->dtype != DType::kInt32))
      return {};
    if (const std::optional<double> number = term.Number())
      return std::abs(*number) <= INT32_MAX ? std::optional(Affine{std::llround(*number)})
                                            : std::nullopt;
    if (term.Is(Primitive::kLoad) || term.Is(Primitive::kCast)) return Linear(term[0]);
    for (const auto& [rest, factor] : term.EitherWay(Primitive::kMul)) {
      if (factor.Number() == 1) return Linear(rest);
    }
    if (!term.Is(Primitive::kAdd) && !term.Is(Primitive::kSub)) return {};
    const std::optional<Affine> a = Linear(term[0]);
    const std::optional<Affine> b = a ? Linear(term[1]) : std::nullopt;
    if (!a || !b) return {};
    return Sum(*a, *b, term.Is(Primitive::kAdd) ? 1 : -1);
  }

  // If the term compares positions: a function that is at least 0 just where it is true.
  std::optional<Affine> Margin(const Term& term) {
    if (term.Is(Primitive::kMask)) return term.Coordinates();
    if (!term.Is(Primitive::kLt) && !term.Is(Primitive::kLe)) return {};
    const std::optional<Affine> less = Linear(term[0]);
    const std::optional<Affine> more = less ? Linear(term[1]) : std::nullopt;
    if (!less || !more) return {};
    Affine margin = Sum(*more, *less, -1);
    if (term.Is(Primitive::kLt)) --margin.base;
    return margin.steps.empty() ? std::nullopt : std::optional(margin);
  }

  static std::optional<BandedMask> HalfPlane(const Affine& margin) {
    const int64_t step = margin.steps.back();
    if (std::abs(step) != 1 || margin.steps.end()[-2] != -step ||
        std::ranges::count(margin.steps, 0) + 2 != std::ssize(margin.steps))
      return {};
    return step > 0 ? BandedMask{.first = -margin.base, .inside = 1}
                    : BandedMask{.last = margin.base, .inside = 1};
  }

  // The result has two values too if only one choice of the operands' sides differs from the rest.
  static std::optional<BandedMask> Combined(const Instruction& code,
                                            std::vector<BandedMask> operands) {
    std::array<double, 3> constants{};
    std::vector<size_t> varying;
    for (size_t i = 0; i < operands.size(); ++i) {
      constants.at(i) = operands[i].inside;
      if (operands[i].inside != operands[i].outside) varying.push_back(i);
    }
    std::vector<double> results;  // Bit i of the index says that operand varying[i] is outside.
    for (size_t sides = 0; sides < size_t{1} << varying.size(); ++sides) {
      std::array<double, 3> values = constants;
      for (size_t i = 0; i < varying.size(); ++i) {
        if ((sides >> i & 1) != 0) values.at(varying[i]) = operands[varying[i]].outside;
      }
      const std::optional<double> result = Folded(code, values);
      if (!result || std::isnan(*result)) return {};
      results.push_back(*result);
    }
    const auto times = [&](double result) { return std::ranges::count(results, result); };
    if (times(results[0]) == std::ssize(results))
      return BandedMask{.inside = results[0], .outside = results[0]};
    const size_t odd = std::ranges::find(results, 1, times) - results.begin();
    if (odd == results.size() || times(results[odd ^ 1]) + 1 != std::ssize(results)) return {};
    BandedMask all = {.inside = results[odd], .outside = results[odd ^ 1]};
    for (size_t i = 0; i < varying.size(); ++i) {
      BandedMask& mask = operands[varying[i]];
      if ((odd >> i & 1) != 0 && !Flip(mask)) return {};
      all.first = std::max(all.first, mask.first);
      all.last = std::min(all.last, mask.last);
      std::optional<Expr>& keys = all.keys.formula;
      if (mask.keys.formula) keys = keys ? *keys & *mask.keys.formula : mask.keys.formula;
    }

    return all;
  }

  PatternInput input_;
  int budget_ = 1000;  // Of terms, which a formula may reach by many paths.
};

}  // namespace

bool Flip(BandedMask& mask) {
  const bool has_first = mask.first != INT64_MIN;
  const bool has_last = mask.last != INT64_MAX;
  std::optional<Expr>& keys = mask.keys.formula;
  if (std::ranges::count(std::array{has_first, has_last, keys.has_value()}, true) != 1)
    return false;
  if (keys) keys = !*keys;
  if (has_first) mask.last = std::exchange(mask.first, INT64_MIN) - 1;
  if (has_last) mask.first = std::exchange(mask.last, INT64_MAX) + 1;
  std::swap(mask.inside, mask.outside);
  return true;
}

std::optional<PatternInput> Shrunk(const Term& mask, bool for_keys) {
  MaskReader reader;
  const std::optional<Expr>& formula = reader.input().formula = reader.Rebuilt(mask, for_keys);
  if (!formula || formula->spec().size() >= PatternInput().Read(mask.stored()).spec().size())
    return {};
  return reader.input();
}

std::optional<BandedMask> AsBand(const Term& mask) {
  MaskReader reader;
  std::optional<BandedMask> band = reader.Banded(mask);
  if (band) band->keys.views = reader.input().views;
  return band;
}

}  // namespace doppio
