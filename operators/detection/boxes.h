#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "doppio/operators/builtin.h"

namespace doppio {

struct Box {
  float x1, y1, x2, y2;
};

struct Detection {
  Box box;
  float score;
  int32_t index;  // Among the candidates.
};

// log(1000 / 16): the most by which a delta may scale a side.
inline constexpr float kMaxLogScale = 4.135166556742356F;

inline constexpr DTypeSet kBoxTypes = {DType::kFloat32};

// Declares `legacy_plus_one` and the arguments for rotated boxes.
Schema& DeclareBoxArgs(Schema& schema);
// What a side has beyond the difference of its ends: 1 or 0. Fails for rotated boxes.
float SideOffset(const OpContext& op);

// Best first. Equal scores keep their order, and NaN comes last.
void SortByScore(std::vector<Detection>& detections);

// Keeps each of the sorted detections that no kept one overlaps by more than `threshold`, up to
// `limit` of them if that is positive.
std::vector<Detection> Suppress(std::span<const Detection> sorted, float threshold, int64_t limit,
                                float side_offset);

struct SoftSuppression {
  bool is_gaussian;
  float threshold;
  float sigma;
  float min_score;
};

// Lowers the scores of overlapped detections, and drops those that fall below the minimum.
std::vector<Detection> Suppress(std::vector<Detection> detections, const SoftSuppression& soft,
                                float side_offset);

}  // namespace doppio
