#include <algorithm>
#include <cmath>

#include "doppio/operators/detection/boxes.h"

namespace doppio {
namespace {

// One image's predictions: for each anchor a plane of scores, and four of deltas.
struct Predictions {
  const float* scores;
  const float* deltas;
  const Box* anchors;
  int64_t num_anchors, height, width;
  float image_height, image_width, image_scale;
};

Box Decode(const Predictions& image, int64_t index, float stride, float offset) {
  const int64_t plane = image.height * image.width;
  const int64_t cell = index % plane;
  const int64_t row = cell / image.width;
  const Box& anchor = image.anchors[index / plane];
  const float* deltas = image.deltas + index / plane * 4 * plane + cell;
  const auto ends = [&](float low, float high, int64_t step, const float* delta, float limit) {
    low += static_cast<float>(step) * stride;
    high += static_cast<float>(step) * stride;
    const float side = high - low + offset;
    const float centre = delta[0] * side + (low + 0.5F * side);
    const float half = 0.5F * (std::exp(std::min(delta[2 * plane], kMaxLogScale)) * side);
    const auto clip = [&](float x) {
      return std::max(std::min(x, std::trunc(limit) - offset), 0.0F);
    };
    return std::pair(clip(centre - half), clip(centre + half - offset));
  };
  const auto [x1, x2] = ends(anchor.x1, anchor.x2, cell % image.width, deltas, image.image_width);
  const auto [y1, y2] = ends(anchor.y1, anchor.y2, row, deltas + plane, image.image_height);
  return {x1, y1, x2, y2};
}

std::vector<Detection> Propose(const OpContext& op, const Predictions& image) {
  std::vector<Detection> best(image.num_anchors * image.height * image.width);
  for (int32_t i = 0; i < std::ssize(best); ++i) best[i] = {{}, image.scores[i], i};
  SortByScore(best);
  if (const auto limit = op.arg<int64_t>("pre_nms_topN"); limit > 0 && limit < std::ssize(best))
    best.resize(limit);

  const float offset = SideOffset(op);
  const float stride = 1 / op.arg<float>("spatial_scale");
  const float min_side = op.arg<float>("min_size") * image.image_scale;
  for (Detection& detection : best) detection.box = Decode(image, detection.index, stride, offset);
  std::erase_if(best, [&](const Detection& detection) {
    const auto fits = [&](float low, float high, float limit) {
      const float side = high - low + offset;
      return side >= min_side && low + side / 2 < limit;
    };
    const Box& box = detection.box;
    return !fits(box.x1, box.x2, image.image_width) || !fits(box.y1, box.y2, image.image_height);
  });
  return Suppress(best, op.arg<float>("nms_thresh"), op.arg<int64_t>("post_nms_topN"), offset);
}

void GenerateProposals(DynamicCall& op) {
  const Shape& shape = op.input(0).shape;
  Require(shape.size() == 4, "scores must have the shape [N,A,H,W]");
  const int64_t per_image = shape[1] * shape[2] * shape[3];
  Require(std::in_range<int32_t>(per_image), "an image has more than 2^31 anchors");
  Require(op.input(3).shape == Shape{shape[1], 4},
          "anchors must have the shape [A,4]; rotated boxes are not supported");
  Require(op.input(1).shape == Shape{shape[0], 4 * shape[1], shape[2], shape[3]},
          "bbox_deltas must have the shape [N,4A,H,W]");
  Require(op.input(2).shape == Shape{shape[0], 3}, "im_info must have the shape [N,3]");

  const auto data = [&](int input) { return op.input_tensor(input).data<float>(); };
  std::vector<float> rois;
  std::vector<float> scores;
  for (int64_t n = 0; n < shape[0]; ++n) {
    const float* info = data(2) + 3 * n;
    const Predictions image = {data(0) + n * per_image,
                               data(1) + n * 4 * per_image,
                               reinterpret_cast<const Box*>(data(3)),
                               shape[1],
                               shape[2],
                               shape[3],
                               info[0],
                               info[1],
                               info[2]};
    for (const auto& [box, score, index] : Propose(op, image)) {
      rois.insert(rois.end(), {static_cast<float>(n), box.x1, box.y1, box.x2, box.y2});
      scores.push_back(score);
    }
  }
  op.SetOutput(0, Tensor::From({std::ssize(scores), 5}, rois));
  op.SetOutput(1, Tensor::From({std::ssize(scores)}, scores));
}

}  // namespace

DOPPIO_OPERATORS(generate_proposals, registry) {
  for (const char* type : {"GenerateProposals", "GenerateProposalsCPP"}) {
    Schema schema(type);
    registry.Add(DeclareBoxArgs(schema)
                     .Doc("The regions that a Faster R-CNN looks at: the best anchors, moved by "
                          "their deltas, clipped, and thinned by non-maximum suppression.")
                     .Input("scores", kBoxTypes, "[N,A,H,W].")
                     .Input("bbox_deltas", kBoxTypes, "[N,4A,H,W].")
                     .Input("im_info", kBoxTypes, "[N,3]: height, width and scale.")
                     .Input("anchors", kBoxTypes, "[A,4], for the first cell.")
                     .Output("rois", "[R,5]: the image, x1, y1, x2, y2.")
                     .Output("rois_probs", "[R].")
                     .Arg("spatial_scale", 0.0625, "Cells for each pixel.")
                     .Arg("pre_nms_topN", 6000, "How many anchors of an image are considered.")
                     .Arg("post_nms_topN", 300, "How many regions an image may have.")
                     .Arg("nms_thresh", 0.7, "The overlap above which the worse region goes.")
                     .Arg("min_size", 16.0, "The shortest side, in the original image.")
                     .IgnoredArgs({"nms_thres"})
                     .Dynamic());
    registry.AddDynamicKernel(type, DeviceType::kCpu, GenerateProposals);
  }
}

}  // namespace doppio
