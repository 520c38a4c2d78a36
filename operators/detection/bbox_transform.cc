#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/detection/boxes.h"

namespace doppio {
namespace {

// Both coordinates of a corner are computed together, as a last dimension of size 2.
struct Settings {
  Tensor centre_weights;
  Tensor side_weights;
  float side_offset;
  bool apply_scale;
};

Exprs Corners(const Settings& settings, const Exprs& in) {
  const Expr& scale = in[5];
  const Expr low = in[0] / scale;
  const Expr side = in[1] / scale - low + settings.side_offset;
  const Expr centre = in[2] / Constant(settings.centre_weights) * side + (low + 0.5 * side);
  const Expr half = 0.5 * (Exp(Min(in[3] / Constant(settings.side_weights), kMaxLogScale)) * side);
  const Expr last = Floor(in[4] / scale + 0.5) - settings.side_offset;
  Exprs corners = {centre - half, centre + half - settings.side_offset};
  for (Expr& corner : corners) {
    corner = Clamp(corner, 0, last);
    if (settings.apply_scale) corner = corner * scale;
  }
  return corners;
}

Part ImageOfEachBox(Composer& op, const Part& rois) {
  const int64_t count = rois.shape()[0];
  if (rois.shape()[1] == 4) return Zeros(op, {DType::kInt64, {count}});
  return op.Compute({op.Slice(rois, 1, 0, 1)},
                    [&](const Exprs& in) { return Reshape(Cast(in[0], DType::kInt64), {count}); });
}

Parts BBoxTransform(Composer& op) {
  const Shape& rois_shape = op.input(0).shape;
  const Shape& deltas_shape = op.input(1).shape;
  const Shape& info_shape = op.input(2).shape;
  const Floats& weights = op.arg<Floats>("weights");
  const float side_offset = SideOffset(op);
  Require(rois_shape.size() == 2 && (rois_shape[1] == 4 || rois_shape[1] == 5),
          "rois must have the shape [M,4] or [M,5]");
  const int64_t count = rois_shape[0];
  Require(deltas_shape.size() == 2 && deltas_shape[0] == count && deltas_shape[1] % 4 == 0,
          "deltas must have a row for each box, with 4 values for each class");
  Require(info_shape.size() == 2 && info_shape[1] == 3, "im_info must have the shape [N,3]");
  Require(weights.size() == 4, "`weights` must have 4 values");

  const Part image = ImageOfEachBox(op, op.input_part(0));
  const Part info = op.Reshape(op.Add("Gather", {op.input_part(2), image}), {count, 1, 3});
  const Part rois = op.Reshape(op.Slice(op.input_part(0), 1, rois_shape[1] - 4, 4), {count, 1, 4});
  const Part deltas = op.Reshape(op.input_part(1), {count, deltas_shape[1] / 4, 4});
  const Settings settings = {Tensor::From<float>({2}, {weights[0], weights[1]}),
                             Tensor::From<float>({2}, {weights[2], weights[3]}), side_offset,
                             op.arg<bool>("apply_scale")};
  const Part width_and_height = op.Slice(info, 2, 1, 2, -1);
  const Parts corners =
      op.ComputeAll({op.Slice(rois, 2, 0, 2), op.Slice(rois, 2, 2, 2), op.Slice(deltas, 2, 0, 2),
                     op.Slice(deltas, 2, 2, 2), width_and_height, op.Slice(info, 2, 2, 1)},
                    [&](const Exprs& in) { return Corners(settings, in); });
  Parts outputs = {op.Reshape(op.Concat(corners, 2), deltas_shape)};
  if (op.num_outputs() == 1) return outputs;
  outputs.push_back(op.Compute({image}, [&](const Exprs& in) {
    const Expr is_in_image = in[0] == Position({info_shape[0], 1});
    return Reshape(ReduceSum(Cast(is_in_image, DType::kFloat32), {1}), {info_shape[0]});
  }));
  return outputs;
}

}  // namespace

DOPPIO_OPERATORS(bbox_transform, registry) {
  Schema schema("BBoxTransform");
  registry.Add(
      DeclareBoxArgs(schema)
          .Doc("Moves and resizes boxes by predicted deltas, and clips them to the image.")
          .Input("rois", kBoxTypes, "[M,4] as x1, y1, x2, y2, or [M,5] with the image first.")
          .Input("deltas", kBoxTypes, "[M,4K]: dx, dy, dw, dh for each class.")
          .Input("im_info", kBoxTypes, "[N,3]: height, width and scale.")
          .Output("boxes", "[M,4K].")
          .OptionalOutput("batch_splits", "[N]: how many boxes each image has.")
          .Arg("weights", Floats{1, 1, 1, 1}, "The deltas are divided by these.")
          .Arg("apply_scale", true, "Gives boxes in the scaled image, not in the original.")
          .Composite(BBoxTransform));
}

}  // namespace doppio
