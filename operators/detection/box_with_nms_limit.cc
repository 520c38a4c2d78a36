#include <algorithm>
#include <cmath>
#include <numeric>

#include "doppio/operators/detection/boxes.h"

namespace doppio {
namespace {

// The detections of each class; class 0 is the background, and has none.
using ByClass = std::vector<std::vector<Detection>>;

int64_t BoxColumn(const OpContext& op, int64_t of_class) {
  if (op.arg<bool>("cls_agnostic_bbox_reg")) return 0;
  return op.arg<bool>("input_boxes_include_bg_cls") ? of_class : of_class - 1;
}

std::vector<Detection> Thin(const OpContext& op, std::vector<Detection> candidates) {
  const float threshold = op.arg<float>("nms");
  if (!op.arg<bool>("soft_nms_enabled")) {
    SortByScore(candidates);
    return Suppress(candidates, threshold, op.arg<int64_t>("detections_per_im"), SideOffset(op));
  }
  const std::string& method = op.arg<std::string>("soft_nms_method");
  Require(method == "linear" || method == "gaussian",
          "`soft_nms_method` must be linear or gaussian");
  return Suppress(std::move(candidates),
                  {method == "gaussian", threshold, op.arg<float>("soft_nms_sigma"),
                   op.arg<float>("soft_nms_min_score_thres")},
                  SideOffset(op));
}

void KeepBest(ByClass& classes, int64_t limit) {
  std::vector<std::pair<size_t, Detection>> all;
  for (size_t c = 0; c < classes.size(); ++c) {
    for (const Detection& detection : classes[c]) all.emplace_back(c, detection);
  }
  if (limit <= 0 || std::ssize(all) <= limit) return;
  std::ranges::stable_sort(all, std::greater(),
                           [](const auto& entry) { return entry.second.score; });
  classes.assign(classes.size(), {});
  for (const auto& [c, detection] : std::span(all).first(limit)) classes[c].push_back(detection);
}

ByClass Detect(const DynamicCall& op, int64_t first_row, int32_t rows) {
  const int64_t num_classes = op.input(0).shape[1];
  const int64_t boxes_a_row = op.input(1).shape[1] / 4;
  const float* scores = op.input_tensor(0).data<float>() + first_row * num_classes;
  const Box* boxes =
      reinterpret_cast<const Box*>(op.input_tensor(1).data<float>()) + first_row * boxes_a_row;
  const float threshold = op.arg<float>("score_thresh");
  ByClass classes(num_classes);
  for (int64_t c = 1; c < num_classes; ++c) {
    const int64_t column = BoxColumn(op, c);
    // Where the background has no box, its score comes last.
    const int64_t score_column = op.arg<bool>("input_boxes_include_bg_cls") ? c : c - 1;
    for (int32_t row = 0; row < rows; ++row) {
      const float score = scores[row * num_classes + score_column];
      if (score > threshold) classes[c].push_back({boxes[row * boxes_a_row + column], score, row});
    }
    classes[c] = Thin(op, std::move(classes[c]));
  }
  KeepBest(classes, op.arg<int64_t>("detections_per_im"));
  return classes;
}

std::vector<float> RowsOfEachImage(const DynamicCall& op) {
  const int64_t rows = op.input(0).shape[0];
  if (op.num_inputs() < 3) return {static_cast<float>(rows)};
  std::vector<float> splits = op.input_tensor(2).ToVector<float>();
  const auto is_count = [](float split) { return split >= 0 && split == std::trunc(split); };
  Require(std::ranges::all_of(splits, is_count) &&
              std::accumulate(splits.begin(), splits.end(), 0.0) == static_cast<double>(rows),
          "batch_splits must be counts that add up to the ", rows, " boxes");
  return splits;
}

void CheckShapes(const OpContext& op) {
  for (int i = 0; i < 2; ++i) {
    const Shape& shape = op.input(i).shape;
    Require(shape.size() == 2 || (shape.size() == 4 && shape[2] == 1 && shape[3] == 1),
            "scores and boxes must be matrices");
  }
  constexpr int64_t kMostBoxes = 1 << 24;  // They are counted in floats.
  const Shape& scores = op.input(0).shape;
  const int64_t columns = 4 * (BoxColumn(op, scores[1] - 1) + 1);
  Require(scores[0] <= kMostBoxes, "there are more than 2^24 boxes");
  Require(op.input(1).shape[0] == scores[0] && op.input(1).shape[1] == columns,
          "for these scores, boxes must have the shape ", Shape{scores[0], columns});
}

void BoxWithNmsLimit(DynamicCall& op) {
  CheckShapes(op);
  const int first_class = op.arg<bool>("output_classes_include_bg_cls") ? 0 : 1;
  std::vector<float> scores, boxes, labels, splits;
  std::vector<int32_t> rows, counts;
  int64_t first_row = 0;
  for (const float image_rows : RowsOfEachImage(op)) {
    const ByClass classes = Detect(op, first_row, static_cast<int32_t>(image_rows));
    first_row += static_cast<int32_t>(image_rows);
    splits.push_back(0);
    for (int c = 0; c < std::ssize(classes); ++c) {
      for (const auto& [box, score, row] : classes[c]) {
        scores.push_back(score);
        boxes.insert(boxes.end(), {box.x1, box.y1, box.x2, box.y2});
        labels.push_back(static_cast<float>(c - first_class));
        rows.push_back(row);
      }
      counts.push_back(static_cast<int32_t>(classes[c].size()));
      splits.back() += static_cast<float>(counts.back());
    }
  }
  const int64_t kept = std::ssize(scores);
  const int64_t images = std::ssize(splits);
  const std::vector<Tensor> outputs = {
      Tensor::From({kept}, scores), Tensor::From({kept, 4}, boxes),
      Tensor::From({kept}, labels), Tensor::From({images}, splits),
      Tensor::From({kept}, rows),   Tensor::From({images, op.input(0).shape[1]}, counts)};
  for (int i = 0; i < op.num_outputs(); ++i) op.SetOutput(i, outputs[i]);
}

}  // namespace

DOPPIO_OPERATORS(box_with_nms_limit, registry) {
  Schema schema("BoxWithNMSLimit");
  registry.Add(
      DeclareBoxArgs(schema)
          .Doc("The final detections: non-maximum suppression in each class but the background, "
               "then the best of each image. They come by image, then by class.")
          .Input("scores", kBoxTypes, "[M,K].")
          .Input("boxes", kBoxTypes, "[M,4K].")
          .OptionalInput("batch_splits", kBoxTypes, "How many rows each image has.")
          .Output("scores", "[D].")
          .Output("boxes", "[D,4].")
          .Output("classes", "[D].")
          .OptionalOutput("batch_splits", "How many detections each image has.")
          .OptionalOutput("keeps", "[D]: each detection's row within its image.")
          .OptionalOutput("keeps_size", "[N,K]: how many each class has.")
          .Arg("score_thresh", 0.05, "Only scores above this count.")
          .Arg("nms", 0.3, "The overlap above which the worse box goes.")
          .Arg("detections_per_im", 100, "The most for an image; 0 for no limit.")
          .Arg("soft_nms_enabled", false, "Lowers the scores of overlapped boxes instead.")
          .Arg("soft_nms_method", "linear", "linear or gaussian.")
          .Arg("soft_nms_sigma", 0.5, "For the gaussian method.")
          .Arg("soft_nms_min_score_thres", 0.001, "Boxes whose score falls below this go.")
          .Arg("cls_agnostic_bbox_reg", false, "A row has one box for all classes.")
          .Arg("input_boxes_include_bg_cls", true,
               "The background comes first; if not, it has no box and the last score.")
          .Arg("output_classes_include_bg_cls", true, "Classes count from 1, not from 0.")
          .Dynamic());
  registry.AddDynamicKernel("BoxWithNMSLimit", DeviceType::kCpu, BoxWithNmsLimit);
}

}  // namespace doppio
