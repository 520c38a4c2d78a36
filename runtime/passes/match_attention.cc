// Reads back from a matrix product, through a softmax, masks and scales, to another product.

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/schema/views.h"
#include "doppio/operators/nn/attention.h"
#include "doppio/runtime/passes/patterns.h"

namespace doppio {
namespace {

using enum Primitive;

// What has been met on the way.
struct Findings {
  std::vector<Pattern::Input> masks{};  // The last one to be applied comes first.
  std::optional<float> masked_score{};
  double scale = 1;
  const Node* product = nullptr;
};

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

std::optional<Findings> WithMask(Findings found, const Term& mask, bool is_negated) {
  if (!mask.is_stored() || found.masks.size() == AttentionProblem::kMostMasks) return {};
  Value view = mask.stored();
  for (int d = 0; d < view.spec.rank(); ++d) {
    if (view.strides[d] == 0) view.spec.shape[d] = 1;
  }
  found.masks.push_back({std::move(view), is_negated});
  return found;
}

std::optional<Findings> ReadScores(const Term& scores, Findings found, int depth = 0) {
  constexpr int kDeepest = 8;
  if (depth++ == kDeepest) return {};
  if (scores.Is(kLoad)) return ReadScores(scores[0], std::move(found), depth);
  for (const auto& [rest, mask] : scores.EitherWay(kAdd)) {
    const std::optional<Findings> more = mask.Number() == 0 ? found : WithMask(found, mask, false);
    if (auto whole = more ? ReadScores(rest, *more, depth) : std::nullopt) return whole;
  }
  if (scores.Is(kSelect)) {
    const bool is_negated = scores[1].Number().has_value();
    const std::optional<double> score = scores[is_negated ? 1 : 2].Number();
    if (!score || found.masked_score.value_or(*score) != *score) return {};
    found.masked_score = *score;
    const std::optional<Findings> more = WithMask(std::move(found), scores[0], is_negated);
    return more ? ReadScores(scores[is_negated ? 2 : 1], *more, depth) : std::nullopt;
  }
  for (Term term = scores; term.defined(); term = Unscaled(term, found.scale)) {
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

class AttentionMatcher {
 public:
  AttentionMatcher(const Uses& uses, const Node& last) : uses_(uses), last_(last) {}

  std::optional<Pattern> Match() {
    const Value& weights = input(last_, 0);
    const Term x = Softmax(Term(uses_, weights.spec.shape, weights));
    if (!x.is_stored()) return {};
    // Where the batch and the heads are one dimension, a mask may have been added with them apart.
    const Value& scores = x.stored();
    for (const Shape* frame :
         {&weights.spec.shape, &uses_.graph().values[scores.root].spec.shape}) {
      if (frame->size() < 2 || NumElements(*frame) != weights.spec.size() ||
          !std::equal(frame->end() - 2, frame->end(), weights.spec.shape.end() - 2)) {
        continue;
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
      if (!source.is_stored() || (scale == nullptr && factor != 1)) return term.stored();
      if (scale != nullptr) *scale *= factor;
      term = source;
    }
  }

  std::optional<Pattern> InFrame(const Shape& frame, const Value& rows) const {
    const std::optional<Value> scores = WithShape(rows, frame);
    std::optional<Findings> found = scores ? ReadScores({uses_, frame, *scores}, {}) : std::nullopt;
    if (!found) return {};
    const Shape& product = uses_.graph().values[found->product->outputs[0]].spec.shape;
    if (!std::equal(frame.end() - 2, frame.end(), product.end() - 2)) return {};
    const std::optional<Value> q = Operand(input(*found->product, 0), frame, &found->scale);
    std::optional<Value> k = Operand(input(*found->product, 1), frame, &found->scale);
    const std::optional<Value> v = Operand(input(last_, 1), frame, nullptr);
    const auto scale = static_cast<float>(found->scale);
    if (!q || !k || !v || !std::isnormal(scale) ||
        !HasAttentionKernel(last_.device, DType::kFloat32, frame, q->spec.shape.back(),
                            v->spec.shape.back())) {
      return {};
    }
    std::swap(k->spec.shape.end()[-2], k->spec.shape.back());
    std::swap(k->strides.end()[-2], k->strides.back());
    Pattern pattern = {"Attention",
                       {{*q}, {*k}, {*v}},
                       {{"scale", scale}, {"nan_to_zero", nan_to_zero_}},
                       "part of an Attention, with other rounding"};
    pattern.inputs.insert(pattern.inputs.end(), found->masks.rbegin(), found->masks.rend());
    if (found->masked_score) pattern.arguments["masked_score"] = *found->masked_score;
    return pattern;
  }

  const Uses& uses_;
  const Node& last_;
  bool nan_to_zero_ = false;
};

}  // namespace

std::optional<Pattern> MatchAttention(const Uses& uses, const Node& last) {
  if (!last.runs("_MatMul")) return {};
  return AttentionMatcher(uses, last).Match();
}

}  // namespace doppio
