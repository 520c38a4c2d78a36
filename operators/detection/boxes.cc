#include "doppio/operators/detection/boxes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace doppio {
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
  // Adding the test keeps 0 / 0 away with no branch, so that loops over boxes take vectors.
  return shared / (Area(a, offset) + Area(b, offset) - shared + static_cast<float>(shared == 0));
}

// Boxes with each coordinate in an array of its own.
struct BoxBlock {
  static constexpr int kSize = 32;
  std::array<float, kSize> x1, y1, x2, y2;

  void Set(size_t i, const Box& box) {
    x1[i] = box.x1, y1[i] = box.y1, x2[i] = box.x2, y2[i] = box.y2;
  }
  bool Allows(const Box& box, float threshold, float offset) const {
    int allowing = 0;
    for (int i = 0; i < kSize; ++i)
      allowing += Overlap({x1[i], y1[i], x2[i], y2[i]}, box, offset) <= threshold ? 1 : 0;
    return allowing == kSize;
  }
};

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
  std::vector<BoxBlock> blocks;
  for (const Detection& candidate : sorted) {
    if (limit > 0 && std::ssize(kept) == limit) break;
    const auto allows = [&](const BoxBlock& better) {
      return better.Allows(candidate.box, threshold, side_offset);
    };
    if (!std::ranges::all_of(blocks, allows)) continue;
    // A box also fills the rest of its block, until others take those places.
    if (kept.size() % BoxBlock::kSize == 0) blocks.emplace_back();
    for (size_t i = kept.size() % BoxBlock::kSize; i < BoxBlock::kSize; ++i)
      blocks.back().Set(i, candidate.box);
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
