// The patterns that consist of loops.

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <utility>

#include "doppio/runtime/passes/patterns.h"

namespace doppio {
namespace {

using enum Primitive;

// A node's output as a term, in the frame in which it is row-major.
class Result {
 public:
  Result(const Uses& uses, const Node& node) {
    Value view = uses.graph().values[node.outputs[0]];
    frame_ = Walk{view.spec.shape, view.strides}.InMemoryOrder();
    view.strides = ContiguousStrides(frame_);
    term_ = Term(uses, frame_, view);
  }
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;

  const Term& term() const { return term_; }

 private:
  Shape frame_;
  Term term_;
};

// The mean of `terms` over the frame's axes from `axis` on.
struct Mean {
  Term terms{};
  int axis = 0;
};

std::optional<Mean> AsMean(const Term& term) {
  const Term sum = term[0];
  if (!term.Is(kDiv) || !sum.is_stored()) return {};
  const Value& view = sum.stored();
  const auto row = std::ranges::find(view.strides, 0);
  if (row == view.strides.end() ||
      std::count(row, view.strides.end(), 0) != view.strides.end() - row)
    return {};
  const auto axis = static_cast<int>(row - view.strides.begin());
  const int64_t count = NumElements({view.spec.shape.begin() + axis, view.spec.shape.end()});
  if (term[1].Number() != static_cast<float>(count)) return {};
  return Mean{sum.Summand(), axis};
}

bool IsSquareOf(const Term& square, const Term& x) {
  return square[0] == x &&
         ((square.Is(kMul) && square[1] == x) || (square.Is(kPow) && square[1].Number() == 2));
}

std::optional<Pattern> AsStandardized(const Term& centered, const Term& deviation) {
  if (!centered.Is(kSub) || !deviation.Is(kSqrt)) return {};
  const Term x = centered[0];
  const std::optional<Mean> mean = AsMean(centered[1]);
  if (!mean || !x.is_stored() || mean->terms != x) return {};
  for (const auto& [squares, addend] : deviation[0].EitherWay(kAdd)) {
    const std::optional<Mean> variance = AsMean(squares);
    const std::optional<double> epsilon = addend.Number();
    if (!variance || !epsilon || variance->axis != mean->axis ||
        !IsSquareOf(variance->terms, centered)) {
      continue;
    }
    return Pattern{"LayerNorm",
                   {{x.stored()}},
                   {{"axis", mean->axis}, {"epsilon", static_cast<float>(*epsilon)}},
                   "part of a LayerNorm, with other rounding"};
  }
  return {};
}

std::optional<Pattern> AsStandardized(const Term& term) {
  if (term.Is(kDiv)) return AsStandardized(term[0], term[1]);
  for (const auto& [centered, inverse] : term.EitherWay(kMul)) {
    if (inverse.Is(kDiv) && inverse[0].Number() == 1) return AsStandardized(centered, inverse[1]);
  }
  return {};
}

// Adds gamma or beta as an input, if it is the same for each row.
bool AddCoefficients(const Term& term, Pattern& norm) {
  if (!term.is_stored()) return false;
  const auto axis = norm.arguments.at("axis").as<int64_t>();
  Value view = term.stored();
  if (std::count(view.strides.begin(), view.strides.begin() + axis, 0) != axis) return false;
  std::fill_n(view.spec.shape.begin(), axis, 1);
  norm.inputs.push_back({std::move(view)});
  return true;
}

// Coefficients, by the powers of x and of the curve.
using Polynomial = std::map<std::pair<int, int>, double>;

bool IsNear(const std::optional<Polynomial>& found, const Polynomial& wanted) {
  constexpr double kRounding = 1e-6;  // Of a few constants, written in float32.
  return found && std::ranges::equal(*found, wanted, [](const auto& a, const auto& b) {
           return a.first == b.first && std::abs(a.second - b.second) <= kRounding * b.second;
         });
}

Polynomial Product(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [i, left] : a) {
    for (const auto& [j, right] : b)
      product[{i.first + j.first, i.second + j.second}] += left * right;
  }
  return product;
}

// Multiplies a formula out, so that the order of its factors does not matter. It may hold positive
// numbers, one result x of a linear layer, and one curve: an erf or a tanh.
class Expander {
 public:
  explicit Expander(const Uses& uses) : uses_(uses) {}

  const Term& x() const { return x_; }
  const Term& curve() const { return curve_; }

  std::optional<Polynomial> Expand(const Term& term, int depth = 0) {
    constexpr int kDeepest = 6;
    if (const std::optional<double> number = term.Number())
      return *number > 0 ? std::optional(Polynomial{{{0, 0}, *number}}) : std::nullopt;
    if (IsLayerResult(term)) return AsVariable(term, x_, {1, 0});
    if (term.Is(kErf) || term.Is(kTanh)) return AsVariable(term, curve_, {0, 1});
    if (depth == kDeepest || !(term.Is(kAdd) || term.Is(kMul) || term.Is(kDiv) || term.Is(kPow)))
      return {};
    std::optional<Polynomial> a = Expand(term[0], depth + 1);
    if (!a) return {};
    const double number = term[1].Number().value_or(0);
    if (term.Is(kDiv) && number > 0) return Product(*a, {{{0, 0}, 1 / number}});
    if (term.Is(kPow) && number == 3 && a->size() == 1) return Product(*a, Product(*a, *a));
    if (term.Is(kDiv) || term.Is(kPow)) return {};
    const std::optional<Polynomial> b = Expand(term[1], depth + 1);
    if (!b) return {};
    if (term.Is(kMul)) return Product(*a, *b);
    for (const auto& [powers, coefficient] : *b) (*a)[powers] += coefficient;
    return a;
  }

 private:
  bool IsLayerResult(const Term& term) const {
    const int producer = term.is_stored() ? uses_.producer(term.stored().root) : -1;
    if (producer < 0) return false;
    const Node& node = uses_.graph().nodes[producer];
    return node.kernel() != nullptr && node.kernel()->schema->linear_layer;
  }

  static std::optional<Polynomial> AsVariable(const Term& term, Term& variable,
                                              std::pair<int, int> powers) {
    if (variable.defined() && variable != term) return {};
    variable = term;
    return Polynomial{{powers, 1}};
  }

  const Uses& uses_;
  Term x_;
  Term curve_;
};

}  // namespace

std::optional<Pattern> MatchLayerNorm(const Uses& uses, const Node& last) {
  const Result y(uses, last);
  for (const auto& [scaled, beta] : y.term().EitherWay(kAdd)) {
    for (const auto& [unit, gamma] : scaled.EitherWay(kMul)) {
      std::optional<Pattern> norm = AsStandardized(unit);
      if (!norm || !AddCoefficients(gamma, *norm) || !AddCoefficients(beta, *norm)) continue;
      norm->arguments["elementwise_affine"] = true;
      return norm;
    }
  }
  return AsStandardized(y.term());
}

std::optional<Pattern> MatchGelu(const Uses& uses, const Node& last) {
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Result y(uses, last);
  Expander expander(uses);
  if (!IsNear(expander.Expand(y.term()), {{{1, 0}, 0.5}, {{1, 1}, 0.5}})) return {};
  const bool is_fast = expander.curve().Is(kTanh);
  const Polynomial argument = is_fast ? Polynomial{{{1, 0}, kSlope}, {{3, 0}, kSlope * 0.044715}}
                                      : Polynomial{{{1, 0}, 1 / std::numbers::sqrt2}};
  if (!IsNear(expander.Expand(expander.curve()[0]), argument)) return {};
  return Pattern{"Gelu",
                 {{expander.x().stored()}},
                 {{"fast_gelu", is_fast}},
                 "part of a Gelu, with other rounding"};
}

}  // namespace doppio
