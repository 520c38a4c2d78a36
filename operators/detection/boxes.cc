#include "doppio/operators/detection/boxes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/detection/boxes.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {

// Whether none of `count` boxes overlaps `box` by more than the threshold. Each coordinate has a
// row of `pitch` numbers, which is readable to the end of a vector.
bool IsClearOf(const Box& box, const float* others, int64_t count, int64_t pitch, float threshold,
               float offset) {
  const hn::ScalableTag<float> d;
  const auto zero = hn::Zero(d);
  const auto extra = hn::Set(d, offset);
  const auto own_area = hn::Set(d, (box.x2 - box.x1 + offset) * (box.y2 - box.y1 + offset));
  const auto lesser = [](auto a, auto b) HWY_ATTR { return hn::IfThenElse(hn::Lt(b, a), b, a); };
  const auto greater = [](auto a, auto b) HWY_ATTR { return hn::IfThenElse(hn::Lt(a, b), b, a); };
  for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto x1 = hn::LoadU(d, others + i);
    const auto y1 = hn::LoadU(d, others + pitch + i);
    const auto x2 = hn::LoadU(d, others + 2 * pitch + i);
    const auto y2 = hn::LoadU(d, others + 3 * pitch + i);
    const auto width = lesser(x2, hn::Set(d, box.x2)) - greater(x1, hn::Set(d, box.x1)) + extra;
    const auto height = lesser(y2, hn::Set(d, box.y2)) - greater(y1, hn::Set(d, box.y1)) + extra;
    const auto shared = greater(width, zero) * greater(height, zero);
    const auto area = (x2 - x1 + extra) * (y2 - y1 + extra);
    const auto overlap =
        hn::IfThenZeroElse(hn::Eq(shared, zero), shared / (area + own_area - shared));
    if (!hn::AllFalse(d, hn::AndNot(hn::Le(overlap, hn::Set(d, threshold)),
                                    hn::FirstN(d, std::min<int64_t>(count - i, hn::Lanes(d))))))
      return false;
  }
  return true;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

auto FindIsClearOf() { return DOPPIO_DISPATCH(IsClearOf); }

}  // namespace
}  // namespace cpu

namespace {

float Rank(const Detection& detection) {
  return std::isnan(detection.score) ? -std::numeric_limits<float>::infinity() : detection.score;
}

float Area(const Box& box, float offset) {
  return (box.x2 - box.x1 + offset) * (box.y2 - box.y1 + offset);
}

// Intersection over union.
float Overlap(const Box& a, const Box& b, float offset) {
  const float width = std::max(std::min(a.x2, b.x2) - std::max(a.x1, b.x1) + offset, 0.0F);
  const float height = std::max(std::min(a.y2, b.y2) - std::max(a.y1, b.y1) + offset, 0.0F);
  const float shared = width * height;
  return shared == 0 ? 0 : shared / (Area(a, offset) + Area(b, offset) - shared);
}

}  // namespace

Schema& DeclareBoxArgs(Schema& schema) {
  return schema.Arg("legacy_plus_one", true, "A box from x1 to x2 is x2 - x1 + 1 wide.")
      .Arg("rotated", false, "Rotated boxes are not supported.")
      .IgnoredArgs({"angle_bound_on", "angle_bound_lo", "angle_bound_hi", "clip_angle_thresh",
                    "correct_transform_coords"});
}

float SideOffset(const OpContext& op) {
  Require(!op.arg<bool>("rotated"), "rotated boxes are not supported");
  return op.arg<bool>("legacy_plus_one") ? 1 : 0;
}

void SortByScore(std::vector<Detection>& detections) {
  std::ranges::stable_sort(detections, std::greater(), Rank);
}

std::vector<Detection> Suppress(std::span<const Detection> sorted, float threshold, int64_t limit,
                                float side_offset) {
  std::vector<Detection> kept;
  constexpr int64_t kWidestVector = 16;
  const int64_t pitch =
      (limit > 0 ? std::min(limit, std::ssize(sorted)) : std::ssize(sorted)) + kWidestVector;
  std::vector<float> coordinates(4 * pitch);
  const auto is_clear = cpu::FindIsClearOf();
  for (const Detection& candidate : sorted) {
    if (limit > 0 && std::ssize(kept) == limit) break;
    const Box& box = candidate.box;
    if (!is_clear(box, coordinates.data(), std::ssize(kept), pitch, threshold, side_offset))
      continue;
    int64_t place = std::ssize(kept);
    for (const float coordinate : {box.x1, box.y1, box.x2, box.y2})
      coordinates[std::exchange(place, place + pitch)] = coordinate;
    kept.push_back(candidate);
  }
  return kept;
}

std::vector<Detection> Suppress(std::vector<Detection> detections, const SoftSuppression& soft,
                                float side_offset) {
  std::vector<Detection> kept;
  while (!detections.empty()) {
    std::iter_swap(detections.begin(), std::ranges::max_element(detections, {}, Rank));
    const Box best = kept.emplace_back(detections.front()).box;
    detections.erase(detections.begin());
    for (Detection& other : detections) {
      const float overlap = Overlap(best, other.box, side_offset);
      if (soft.is_gaussian) {
        other.score *= std::exp(-overlap * overlap / soft.sigma);
      } else if (overlap > soft.threshold) {
        other.score *= 1 - overlap;
      }
    }
    std::erase_if(detections,
                  [&](const Detection& other) { return !(other.score >= soft.min_score); });
  }
  return kept;
}

}  // namespace doppio
#endif
