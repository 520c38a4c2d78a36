#include <algorithm>
#include <limits>
#include <vector>

#include "doppio/operators/detection/boxes.h"

namespace doppio {
namespace {

Box BoxAt(const float* numbers, bool has_center) {
  const auto [a, b, c, d] = Box{numbers[0], numbers[1], numbers[2], numbers[3]};
  if (has_center) return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
  return {std::min(a, c), std::min(b, d), std::max(a, c), std::max(b, d)};
}

template <class T>
T Only(const DynamicCall& call, int index) {
  Require(call.input(index).size() == 1, "input ", index, " must have one element");
  return *call.input_tensor(index).data<T>();
}

void NonMaxSuppression(DynamicCall& call) {
  const Shape& shape = call.input(1).shape;
  Require(shape.size() == 3 && call.input(0).shape == Shape{shape[0], shape[2], 4} &&
              std::in_range<int32_t>(shape[2]),
          "the boxes must be [images, boxes, 4], and the scores [images, classes, boxes]");
  const auto limit = Only<int64_t>(call, 2);
  const auto overlap = Only<float>(call, 3);
  const float least =
      call.num_inputs() > 4 ? Only<float>(call, 4) : -std::numeric_limits<float>::infinity();
  const bool has_centers = call.arg<bool>("centers");
  Ints selected;
  for (int64_t row = 0; limit > 0 && shape[2] > 0 && row < shape[0] * shape[1]; ++row) {
    const int64_t image = row / shape[1];
    const float* boxes = call.input_tensor(0).data<float>() + image * shape[2] * 4;
    const float* scores = call.input_tensor(1).data<float>() + row * shape[2];
    std::vector<Detection> candidates;
    for (int32_t i = 0; i < shape[2]; ++i, boxes += 4) {
      if (scores[i] > least) candidates.push_back({BoxAt(boxes, has_centers), scores[i], i});
    }
    SortByScore(candidates);
    for (const Detection& kept : Suppress(candidates, overlap, limit, 0))
      selected.insert(selected.end(), {image, row % shape[1], kept.index});
  }
  call.SetOutput(0, Tensor::From({std::ssize(selected) / 3, 3}, selected));
}

}  // namespace

DOPPIO_OPERATORS(non_max_suppression, registry) {
  registry.Add(Schema("NonMaxSuppression")
                   .Doc("For each image and class, the best boxes that no better one overlaps.")
                   .Input("boxes", kBoxTypes, "[images, boxes, 4]: two opposite corners.")
                   .Input("scores", kBoxTypes, "[images, classes, boxes]")
                   .Input("limit", {DType::kInt64}, "The most boxes for an image and a class.")
                   .Input("overlap", kBoxTypes, "The most intersection over union that is allowed.")
                   .OptionalInput("least_score", kBoxTypes, "A box must score above it.")
                   .Output("selected", "int64, with a row of image, class and box for each.")
                   .Arg("centers", false, "A box is its center and its sides.")
                   .Dynamic());
  registry.AddDynamicKernel("NonMaxSuppression", DeviceType::kCpu, NonMaxSuppression);
}

}  // namespace doppio
