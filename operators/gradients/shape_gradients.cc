// Caffe2's gradient operators for reductions, and for operators that move elements. Most of the
// latter are not given X; the gradient of a move does not depend on it, so zeros stand in.

#include <string>
#include <utility>

#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/gradients/gradient_schema.h"
#include "doppio/operators/shape/arguments.h"

namespace doppio {
namespace {

// For an operator whose inputs are dY and then the forward operator's other inputs.
Schema OfMove(const Original& forward, const Strings& inputs,
              Shape (*shape_of_x)(const OpContext&)) {
  return GradientSchema(forward, inputs, {"dX"}).Composite([=](Composer& op) {
    Parts parts = InputParts(op);
    const Part dy = std::exchange(parts[0], ZerosView(op, op.input(0).dtype, shape_of_x(op)));
    return DifferentiateParts(op, forward, parts, dy);
  });
}

Shape Untiled(const OpContext& op) {
  Shape shape = op.input(0).shape;
  const int64_t tiles = IntInputOrArg(op, 1, "tiles");
  Require(tiles > 0, "`tiles` is ", tiles, ", and must be positive");
  shape[CanonicalAxis(IntInputOrArg(op, 2, "axis"), op.input(0).rank())] /= tiles;
  return shape;
}

Shape Unpadded(const OpContext& op) {
  Shape shape = op.input(0).shape;
  const int height = HeightAxis(op, ChannelAxis(op));
  const Ints pads = ImagePads(op);
  shape[height] -= pads[0] + pads[2];
  shape[height + 1] -= pads[1] + pads[3];
  Require(shape[height] >= 0 && shape[height + 1] >= 0, "the pads ", pads, " do not fit in ",
          op.input(0).shape);
  return shape;
}

// The shuffle with the other factor of the channels undoes it.
Parts Unshuffle(Composer& op) {
  const int64_t channels = op.input(0).shape[ChannelAxis(op)];
  const int64_t groups = op.arg<int64_t>("group");
  Require(groups > 0 && channels % groups == 0, "`group` is ", groups, ", and must divide the ",
          channels, " channels");
  return {op.Add(
      "ChannelShuffle", {op.input_part(0)},
      {{"group", std::max<int64_t>(channels / groups, 1)}, {"order", op.argument("order")}})};
}

Schema SliceGradient(const Original& slice) {
  return GradientSchema(slice, {"X"}, {"dX"})
      .InputList("others", kNumberTypes, "Perhaps `starts` and `ends`, and then dY.")
      .Composite([slice](Composer& op) {
        Parts parts = InputParts(op);
        parts.pop_back();
        return DifferentiateParts(op, slice, parts, op.input_part(op.num_inputs() - 1));
      });
}

// As in Caffe2, each element that equals the result gets the whole gradient. The inputs are dY, X,
// perhaps Y, and perhaps lengths; the gradient of `sum` lines a result up with X.
Schema OfExtreme(const Original& forward, const Original& sum, const Strings& inputs) {
  return GradientSchema(forward, inputs, {"dX"}).Composite([=](Composer& op) {
    Parts operands = {op.input_part(1)};
    if (op.num_inputs() == 4) operands.push_back(op.input_part(3));
    const auto spread = [&](const Part& result) {
      return DifferentiateParts(op, sum, operands, result)[0];
    };
    const Part y = op.num_inputs() > 2
                       ? op.input_part(2)
                       : op.Add(forward.info().type, operands, forward.Forwarded(op));
    return Parts{op.Compute({operands[0], spread(y), spread(op.input_part(0))},
                            [](const Exprs& in) { return Where(in[0] == in[1], in[2], 0); })};
  });
}

Parts TopKGradient(Composer& op) {
  const TensorSpec& x = op.input(2);
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
  Require(op.input(0).shape == op.input(1).shape && op.input(0).rank() == x.rank(),
          "dvalues and the indices must have one shape, and the rank of X");
  const auto unpadded = [&](int index) {
    return op.Slice(op.input_part(index), axis, 0,
                    std::min(op.input(0).shape[axis], x.shape[axis]));
  };
  return {op.Add("ScatterElements",
                 {ZerosView(op, op.input(0).dtype, x.shape), unpadded(1), unpadded(0)},
                 {{"axis", axis}})};
}

}  // namespace

DOPPIO_OPERATORS(shape_gradients, registry) {
  for (const char* type : {"Sum", "Mean", "L1", "L2"}) {
    registry.Add(DerivedGradient({registry, StrCat("Reduce", type)}, {"dY", "X", "Y?"}));
  }
  for (const char* type : {"ReduceMax", "ReduceMin"})
    registry.Add(OfExtreme({registry, type}, {registry, "ReduceSum"}, {"dY", "X", "Y?"}));
  for (const std::string end : {"ReduceFront", "ReduceBack"}) {
    registry.Add(DerivedGradient({registry, end + "Sum"}, {"dY", "X", "lengths?"}));
    registry.Add(DerivedGradient({registry, end + "Mean"}, {"dY", "X", "lengths?"}));
    registry.Add(
        OfExtreme({registry, end + "Max"}, {registry, end + "Sum"}, {"dY", "X", "Y", "lengths?"}));
  }
  registry.Add(DerivedGradient({registry, "SumElements"}, {"X", "dY"}));

  registry.Add(
      GradientSchema({registry, "Expand"}, {"dY", "X"}, {"dX"}).Composite([](Composer& op) {
        return Parts{op.Add("SumReduceLike", InputParts(op))};
      }));
  registry.Add(Schema("ResizeLike")
                   .Doc("X in the shape of another tensor.")
                   .Input("X")
                   .Input("like")
                   .Output("Y")
                   .Composite([](Composer& op) {
                     return Parts{op.Reshape(op.input_part(0), op.input(1).shape)};
                   })
                   .Gradient(Differentiate));
  registry.Add(Schema("CopyOnDeviceLike")
                   .Doc("X. The runtime inserts the copies between devices.")
                   .Input("X")
                   .Input("like")
                   .Output("Y")
                   .Expression([](const OpContext&, const Exprs& in) { return Exprs{in[0]}; }));
  registry.Add(GradientSchema({registry, "TopK"}, {"dvalues"}, {"dX"})
                   .Input("indices", kIntegerTypes)
                   .Input("X", kFloatTypes, "Only its shape is used.")
                   .Composite(TopKGradient));
  registry.Add(SliceGradient({registry, "Slice"}));
  registry.Add(OfMove({registry, "Tile"}, {"dY", "tiles?", "axis?"}, Untiled));
  registry.Add(OfMove({registry, "PadImage"}, {"dY"}, Unpadded));
  registry.Add(GradientSchema({registry, "ChannelShuffle"}, {"dY"}, {"dX"}).Composite(Unshuffle));
  registry.Add(DerivedGradient({registry, "ResizeNearest"}, {"dY", "X", "scales?"}));
}

}  // namespace doppio
