// Reads back from a matrix product, through a softmax, masks and scales, to another product.

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/schema/views.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/runtime/passes/attention_masks.h"
#include "doppio/runtime/passes/patterns.h"

namespace doppio {
namespace {

using enum Primitive;

// What has been met on the way.
struct Findings {
  std::vector<WrittenMask> masks{};  // In the order in which they apply.
  double scale = 1;
  std::vector<std::pair<Value, Primitive>> factors{};  // Single elements that multiply or divide.
  const Node* product = nullptr;
};

bool IsOneElement(const Term& term) {
  return term.is_stored() &&
         std::ranges::count(term.stored().strides, 0) == term.stored().spec.rank();
}

// Steps past a copy, or a product with a number. Returns nothing if the term is neither.
Term Unscaled(const Term& term, double& scale) {
  if (term.Is(kLoad)) return term[0];
  if (const std::optional<double> divisor = term[1].Number(); divisor && term.Is(kDiv)) {
    scale /= *divisor;
    return term[0];
  }
  for (const auto& [rest, factor] : term.EitherWay(kMul)) {
    if (const std::optional<double> number = factor.Number()) {
      scale *= *number;
      return rest;
    }
  }
  return {};
}

// The same for a product with an element that only the run can tell.
Term Unscaled(const Term& term, Findings& found) {
  if (const Term rest = Unscaled(term, found.scale); rest.defined()) return rest;
  std::vector<std::pair<Term, Term>> ways = term.EitherWay(kMul);
  if (term.Is(kDiv)) ways = {{term[0], term[1]}};
  for (const auto& [rest, factor] : ways) {
    if (!IsOneElement(factor)) continue;
    found.factors.emplace_back(factor.stored(), term.code()->primitive);
    return rest;
  }
  return {};
}

std::optional<Findings> ReadScores(const Term& scores, int depth = 0) {
  constexpr int kDeepest = 10;
  if (depth++ == kDeepest) return {};
  if (scores.Is(kLoad)) return ReadScores(scores[0], depth);
  for (const auto& [rest, mask] : scores.EitherWay(kAdd)) {
    const bool is_zero = mask.Number() == 0;
    std::optional<Findings> found =
        is_zero || mask.is_stored() ? ReadScores(rest, depth) : std::nullopt;
    if (found && !is_zero) found->masks.push_back({.view = mask.stored()});
    if (found) return found;
  }
  for (const int side : {2, 1}) {
    if (!scores.Is(kSelect) || !scores[0].is_stored()) break;
    const Term score = scores[side];
    std::optional<Findings> found =
        score.Number() || IsOneElement(score) ? ReadScores(scores[3 - side], depth) : std::nullopt;
    if (!found) continue;
    found->masks.push_back(
        {side == 2 ? WrittenMask::Kind::kSeenWhereTrue : WrittenMask::Kind::kSeenWhereFalse,
         scores[0].stored(), score.Number(), score.stored()});
    return found;
  }
  Findings found;
  for (Term term = scores; term.defined(); term = Unscaled(term, found)) {
    found.product = term.Kernel("_MatMul");
    if (found.product != nullptr) return found;
  }
  return {};
}

// The terms of a reduction along the frame's last axis, and no other.
Term AlongKeys(const Term& total, Primitive reduction) {
  if (!total.is_stored()) return {};
  const Value& view = total.stored();
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.spec.shape[d] > 1 && (view.strides[d] == 0) != (d + 1 == view.spec.rank())) return {};
  }
  return total.Reduced(reduction);
}

// x, if the term is exp(x - max(x)) over its sum.
Term InputOfSoftmax(const Term& weights) {
  if (weights.Is(kLoad)) return InputOfSoftmax(weights[0]);
  const bool multiplies = weights.Is(kMul) && weights[1].Is(kDiv) && weights[1][0].Number() == 1;
  if (!multiplies && !weights.Is(kDiv)) return {};
  const Term summand = AlongKeys(multiplies ? weights[1][1] : weights[1], kRowSum);
  const Term x = weights[0][0][0];
  const auto is_power = [&](const Term& power) {
    return power.Is(kExp) && power[0].Is(kSub) && power[0][0] == x &&
           AlongKeys(power[0][1], kRowMax) == x;
  };
  return is_power(weights[0]) && is_power(summand) ? x : Term();
}

// A model in halves holds 1 / sqrt(depth) rounded to them, or its root, once for Q and once for K.
// That error would be the largest of the whole Attention, so the number that was meant is used.
double Unrounded(double scale, int64_t depth, DType dtype) {
  if (!kHalfTypes.contains(dtype)) return scale;
  const double usual = 1 / std::sqrt(static_cast<double>(depth));
  const std::vector<double> rounded = Tensor::From<double>({2}, {usual, std::sqrt(usual)})
                                          .Cast(dtype)
                                          .Cast(DType::kFloat64)
                                          .ToVector<double>();
  return scale == rounded[0] || scale == rounded[1] * rounded[1] ? usual : scale;
}

class AttentionMatcher {
 public:
  AttentionMatcher(const Uses& uses, const Node& last, const char*& obstacle)
      : uses_(uses), last_(last), obstacle_(obstacle) {}

  std::optional<Pattern> Match() {
    const Value& weights = input(last_, 0);
    const Term x = Softmax(Term(uses_, weights.spec.shape, weights));
    if (!x.is_stored()) return {};
    obstacle_ =
        "it is no Attention, since its softmax is not of a product with only scales and then masks";
    // Where the batch and the heads are one dimension, a mask may have been added with them apart.
    const Value& scores = x.stored();
    for (const Shape* frame :
         {&weights.spec.shape, &uses_.graph().values[scores.root].spec.shape}) {
      if (frame->size() < 2 || NumElements(*frame) != weights.spec.size() ||
          !std::equal(frame->end() - 2, frame->end(), weights.spec.shape.end() - 2)) {
        continue;
      }
      if (const std::optional<Shape> grouped = Grouped(*frame)) {
        if (std::optional<Pattern> pattern = InFrame(*grouped, scores)) return pattern;
      }
      if (std::optional<Pattern> pattern = InFrame(*frame, scores)) return pattern;
    }
    return {};
  }

 private:
  const Value& input(const Node& node, int index) const {
    return uses_.graph().values[node.inputs[index]];
  }

  static std::optional<Value> WithShape(Value view, const Shape& shape) {
    const std::optional<TensorView> reshaped = Reshaped({view.spec, view.strides}, shape);
    if (!reshaped) return {};
    view.spec = reshaped->spec;
    view.strides = reshaped->strides;
    return view;
  }

  // PyTorch follows the softmax with Where(IsNaN(weights), 0, weights).
  Term Softmax(const Term& weights) {
    const Term test = weights[0];
    nan_to_zero_ = weights.Is(kSelect) && weights[1].Number() == 0 && test.Is(kNe) &&
                   test[0] == weights[2] && test[1] == weights[2];
    return InputOfSoftmax(nan_to_zero_ ? weights[2] : weights);
  }

  // An operand with the frame's heads, from before the copies and scales that serve it alone. With
  // no `scale` to take them in, scales stay.
  std::optional<Value> Operand(const Value& matrices, const Shape& frame, double* scale) const {
    Shape shape = frame;
    std::copy_backward(matrices.spec.shape.end() - 2, matrices.spec.shape.end(), shape.end());
    const std::optional<Value> view = WithShape(matrices, shape);
    if (!view) return {};
    for (Term term(uses_, shape, *view);;) {
      double factor = 1;
      const Term source = uses_.count(term.stored().root) == 1 ? Unscaled(term, factor) : Term();
      if (!source.is_stored() || (scale == nullptr && factor != 1) ||
          SizeOf(source.stored().spec.dtype) > SizeOf(term.stored().spec.dtype))
        return term.stored();
      if (scale != nullptr) *scale *= factor;
      term = source;
    }
  }

  // The frame with its heads as [groups, members], if the members' values are copies of one.
  std::optional<Shape> Grouped(const Shape& frame) const {
    if (frame.size() != 3 && frame.size() != 4) return {};
    const int64_t heads = frame.end()[-3];
    for (int64_t groups = 2; groups * 2 <= heads; ++groups) {
      if (heads % groups != 0) continue;
      Shape grouped = frame;
      grouped.end()[-3] = heads / groups;
      grouped.insert(grouped.end() - 3, groups);
      const std::optional<Value> v = Operand(input(last_, 1), grouped, nullptr);
      if (v && v->strides.end()[-3] == 0) return grouped;
    }
    return {};
  }

  std::optional<Pattern> InFrame(const Shape& frame, const Value& rows) const {
    const std::optional<Value> scores = WithShape(rows, frame);
    std::optional<Findings> found = scores ? ReadScores({uses_, frame, *scores}) : std::nullopt;
    if (!found) return {};
    const Shape& product = uses_.graph().values[found->product->outputs[0]].spec.shape;
    if (!std::equal(frame.end() - 2, frame.end(), product.end() - 2)) return {};
    const std::optional<Value> q = Operand(input(*found->product, 0), frame, &found->scale);
    std::optional<Value> k = Operand(input(*found->product, 1), frame, &found->scale);
    const std::optional<Value> v = Operand(input(last_, 1), frame, nullptr);
    if (!q || !k || !v) return {};
    const auto scale =
        static_cast<float>(Unrounded(found->scale, q->spec.shape.back(), q->spec.dtype));
    if (!std::isnormal(scale)) return {};
    std::swap(k->spec.shape.end()[-2], k->spec.shape.back());
    std::swap(k->strides.end()[-2], k->strides.back());

    DType dtype = input(last_, 1).spec.dtype;
    for (const DType other : {q->spec.dtype, k->spec.dtype, v->spec.dtype}) {
      if (other != dtype) dtype = other == DType::kFloat64 ? other : Widened(dtype);
    }
    const bool takes_scale = dtype != DType::kFloat64;  // The argument is a float32.
    Pattern pattern = {
        .type = "Attention",
        .inputs = {As(dtype, *q, found->factors, takes_scale ? 1 : found->scale),
                   As(dtype, OnceForAGroup(*k)), As(dtype, OnceForAGroup(*v))},
        .arguments = {{"scale", takes_scale ? scale : 1.0F}, {"nan_to_zero", nan_to_zero_}},
        .note = "part of an Attention, with other rounding"};
    if (AddMasks(uses_, found->masks, dtype, pattern)) return pattern;
    obstacle_ = "it is no Attention, which takes three masks and one masked score";
    return {};
  }

  static Value OnceForAGroup(Value matrices) {
    for (int d = 0; d + 2 < matrices.spec.rank(); ++d) {
      if (matrices.strides[d] == 0) matrices.spec.shape[d] = 1;
    }
    return matrices;
  }

  static PatternInput As(DType dtype, const Value& view,
                         const std::vector<std::pair<Value, Primitive>>& factors = {},
                         double scale = 1) {
    if (view.spec.dtype == dtype && factors.empty() && scale == 1) return {{view}};
    PatternInput input;
    Expr x = Cast(input.Read(view), Widened(dtype));
    if (scale != 1) x = x * scale;
    for (const auto& [element, primitive] : factors) {
      const Expr factor = Cast(input.Read(element), x.dtype());
      x = primitive == kMul ? x * factor : x / factor;
    }
    input.formula = BroadcastTo(Cast(x, dtype), view.spec.shape);
    return input;
  }

  const Uses& uses_;
  const Node& last_;
  const char*& obstacle_;
  bool nan_to_zero_ = false;
};

}  // namespace

std::optional<Pattern> MatchAttention(const Uses& uses, const Node& last, const char*& obstacle) {
  if (!last.runs("_MatMul")) return {};
  return AttentionMatcher(uses, last, obstacle).Match();
}

}  // namespace doppio
