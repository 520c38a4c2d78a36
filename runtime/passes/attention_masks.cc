#include "doppio/runtime/passes/attention_masks.h"

#include <algorithm>
#include <cmath>

#include "doppio/operators/nn/attention.h"
#include "doppio/runtime/passes/masks.h"

#include "doppio/operators/common/dtypes.h"

namespace doppio {
namespace {

using Kind = WrittenMask::Kind;

class MaskWriter {
 public:
  MaskWriter(const Uses& uses, DType dtype, Pattern& pattern)
      : uses_(uses), dtype_(dtype), pattern_(pattern) {}

  bool Write(const std::vector<WrittenMask>& masks) {
    for (const WrittenMask& mask : masks) {
      pattern_.unneeded.push_back(mask.view.root);
      if (!Add(mask, &mask == &masks.back())) return false;
    }
    const bool has_masks = pattern_.inputs.size() > kFirstMask;
    // A query that is sure to see its own key gives those that are this far below no weight.
    constexpr double kFarBelow = -1e4;
    if (!has_masks && sees_own_key_ && score_ <= kFarBelow) score_ = -INFINITY;
    if (score_) pattern_.arguments["masked_score"] = static_cast<float>(*score_);
    return pattern_.inputs.size() <= kFirstMask + AttentionProblem::kMostMasks;
  }

 private:
  static constexpr size_t kFirstMask = 3;

  bool Add(const WrittenMask& mask, bool is_last) {
    const Shape& frame = mask.view.spec.shape;
    const Term term(uses_, frame, mask.view, Term::Casts::kShown);
    const Strides& strides = term.stored().strides;
    const std::optional<BandedMask> band = AsBand(term);
    if (band && band->inside == band->outside &&
        band->inside == (mask.kind == Kind::kSeenWhereTrue ? 1 : 0))
      return true;  // It hides nothing.
    std::optional<PatternInput> input;
    if (strides.back() != 0 && strides.end()[-2] != 0) {
      input = Shrunk(term, true);
      if (!input && TryAsBand(mask, band, is_last)) return true;
      if (!input) input = Shrunk(term, false);
    }
    const Expr value = input ? input->formula.value() : input.emplace().Read(term.stored());
    if (mask.kind == Kind::kAdded) {
      if (value.dtype() != dtype_ && value.dtype() != Widened(dtype_))
        input->formula = Cast(value, Widened(dtype_));
      pattern_.inputs.push_back(*std::move(input));
      return true;
    }
    if (!TakesScore(mask.score.value_or(0))) return false;
    if (mask.kind == Kind::kSeenWhereFalse) input->formula = !value;
    pattern_.inputs.push_back(*input);
    if (mask.score) return true;
    // The score becomes 0, and the element is then added.
    const Expr score = Cast(input->Read(mask.stored_score), Widened(dtype_));
    input->formula = Where(input->formula.value_or(value), 0, score);
    pattern_.inputs.push_back(*std::move(input));
    return true;
  }

  // An Attention has one masked score, a float32.
  bool TakesScore(double score) {
    if (score_.value_or(score) != score ||
        std::isinf(score) != std::isinf(static_cast<float>(score)))
      return false;
    score_ = score;
    return true;
  }

  bool TryAsBand(const WrittenMask& mask, std::optional<BandedMask> band, bool is_last) {
    if (!band || pattern_.arguments.contains("band")) return false;
    std::optional<double> score = mask.score;
    if (mask.kind == Kind::kAdded) {
      // Adding so much leaves nothing of a score.
      const double swamps = mask.view.spec.dtype == DType::kFloat16 ? -6e4 : -1e9;
      if (band->inside != 0 && !Flip(*band)) return false;
      if (band->inside != 0 || band->outside > swamps) return false;
      score = band->outside;
    } else if (band->inside == band->outside ||
               ((band->inside != 0) != (mask.kind == Kind::kSeenWhereTrue) && !Flip(*band))) {
      return false;
    }
    const int64_t past = mask.view.spec.shape.back() - mask.view.spec.shape.end()[-2];
    // The band is kept when the graph is resized, so it must follow from the lengths.
    if (!score || (past != 0 && band->last != past) || (!is_last && *score != -INFINITY) ||
        !TakesScore(*score))
      return false;
    const auto from_own = [&](int64_t place) {
      return place == INT64_MIN || place == INT64_MAX ? place : place - past;
    };
    pattern_.arguments["band"] = Ints{from_own(band->first), from_own(band->last)};
    sees_own_key_ = past >= 0 && band->first <= past && band->last >= past;
    if (band->keys.formula) pattern_.inputs.push_back(band->keys);
    return true;
  }

  const Uses& uses_;
  const DType dtype_;
  Pattern& pattern_;
  std::optional<double> score_;
  bool sees_own_key_ = false;
};

}  // namespace

bool AddMasks(const Uses& uses, const std::vector<WrittenMask>& masks, DType dtype,
              Pattern& pattern) {
  return MaskWriter(uses, dtype, pattern).Write(masks);
}

}  // namespace doppio
