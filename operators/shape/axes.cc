// Operators that cut, pad, repeat or move any of a tensor's dimensions.

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/schema/views.h"
#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Parts CheckTensor(Composer& op) {
  const TensorSpec& x = op.input(0);
  const DType dtype = DTypeArgOr(op, x.dtype, kAllTypes);
  const Shape shape = op.has_arg("shape") ? op.arg<Ints>("shape") : x.shape;
  const auto fits = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
  Require(x.dtype == dtype && std::ranges::equal(shape, x.shape, fits), "the net takes ", dtype,
          shape, " here", std::ranges::count(shape, -1) > 0 ? ", where -1 is any size" : "");
  return {};
}

TensorView SlicedAsInPython(TensorView view, int axis, int64_t start, int64_t end, int64_t step) {
  Require(step != 0, "a step is 0");
  const int64_t size = view.spec.shape[axis];
  if (size == 0) return view;
  const auto place = [size](int64_t at) { return at < 0 ? at + size : at; };
  const int64_t last = step > 0 ? size : size - 1;
  start = std::clamp<int64_t>(place(start), 0, last);
  end = std::clamp<int64_t>(place(end), step > 0 ? 0 : -1, last);
  step = std::clamp(step, -size, size);
  const int64_t count = std::max<int64_t>((end - start + step - (step > 0 ? 1 : -1)) / step, 0);
  return Sliced(std::move(view), axis, start, count, step);
}

std::vector<TensorView> StridedSlice(const OpContext& op, const Strides& strides) {
  const Ints starts = ListInputOrArg(op, 1, "starts");
  const Ints ends = ListInputOrArg(op, 2, "ends");
  const Ints given_axes = ListInputOrArg(op, 3, "axes");
  const Ints axes = DistinctAxes(given_axes, op.input(0).rank());
  Ints steps = ListInputOrArg(op, 4, "steps");
  if (steps.empty()) steps.assign(starts.size(), 1);
  Require(ends.size() == starts.size() && steps.size() == starts.size() &&
              (given_axes.empty() ? starts.size() <= axes.size() : starts.size() == axes.size()),
          "the starts ", starts, ", ends ", ends, ", axes ", axes, " and steps ", steps,
          " must have one length");
  TensorView view = {op.input(0), strides};
  for (size_t i = 0; i < starts.size(); ++i)
    view =
        SlicedAsInPython(std::move(view), static_cast<int>(axes[i]), starts[i], ends[i], steps[i]);
  return {view};
}

Parts MoveAxis(Composer& op) {
  return {Moved(op, op.input_part(0), op.arg<int64_t>("source"), op.arg<int64_t>("destination"))};
}

Parts NumpyTile(Composer& op) {
  const Ints repeats = op.input_values(1);
  const Shape& shape = op.input(0).shape;
  Require(repeats.size() == shape.size() &&
              std::ranges::all_of(repeats, [](int64_t n) { return n >= 0; }),
          "`repeats` is ", repeats, ", and must have a count of 0 or more for each dimension");
  Shape once;
  Shape apart;
  Shape tiled;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (repeats[d] != 1) {
      once.push_back(1);
      apart.push_back(repeats[d]);
    }
    once.push_back(shape[d]);
    apart.push_back(shape[d]);
    tiled.push_back(NumElements({repeats[d], shape[d]}));
  }
  return {op.Reshape(op.Expand(op.Reshape(op.input_part(0), once), apart), tiled)};
}

// The place inside an axis of `size` that stands for one outside it.
int64_t FoldedPlace(const std::string& mode, int64_t place, int64_t size) {
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(place, 0, size - 1);
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  const int64_t phase = (place % period + period) % period;
  return phase < size ? phase : period - phase;
}

// The `count` slices from place `first` on, all outside x.
Part Border(Composer& op, const Part& x, int axis, int64_t first, int64_t count,
            const std::string& mode, const Part& value) {
  Shape shape = x.shape();
  const int64_t size = std::exchange(shape[axis], count);
  if (mode == "constant") return op.Expand(value, shape);
  Require(size > 0, "dimension ", axis, " is empty, so it has no `", mode, "` padding");
  const int64_t source = FoldedPlace(mode, first, size);
  if (mode == "edge" || size == 1) return op.Expand(op.Slice(x, axis, source, 1), shape);
  if (count < size) return op.Slice(x, axis, source, count, mode == "wrap" ? 1 : -1);
  Tensor sources({DType::kInt64, {count}});
  std::generate_n(sources.data<int64_t>(), count, [&] { return FoldedPlace(mode, first++, size); });
  return op.Add("Gather", {x, ConstantPart(op, sources)}, {{"axis", axis}});
}

// A negative size crops, and that comes first.
Part PadAxis(Composer& op, Part x, int axis, int64_t before, int64_t after, const std::string& mode,
             const Part& value) {
  Require(std::in_range<int32_t>(before) && std::in_range<int32_t>(after), "a pad is too large");
  const int64_t kept = x.shape()[axis] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
  if (kept < 0 && mode == "constant" && x.shape()[axis] + before + after >= 0)
    return Border(op, x, axis, 0, x.shape()[axis] + before + after, mode, value);
  Require(kept >= 0, "the pads crop more than the ", x.shape()[axis], " places of dimension ",
          axis);
  x = op.Slice(x, axis, std::max<int64_t>(-before, 0), kept);
  Parts parts = {x};
  if (before > 0) parts.insert(parts.begin(), Border(op, x, axis, -before, before, mode, value));
  if (after > 0) parts.push_back(Border(op, x, axis, kept, after, mode, value));
  return parts.size() == 1 ? x : op.Concat(parts, axis);
}

Parts Pad(Composer& op) {
  const std::string& mode = op.arg<std::string>("mode");
  Require(mode == "constant" || mode == "reflect" || mode == "edge" || mode == "wrap", "`mode` is ",
          op.argument("mode"), ", and must be constant, reflect, edge or wrap");
  const Ints pads = op.input_values(1);
  const Ints axes = DistinctAxes(ListInputOrArg(op, 3, "axes"), op.input(0).rank());
  Require(pads.size() == 2 * axes.size(), "`pads` is ", pads, ", and needs two sizes for each of ",
          axes.size(), " dimensions");
  const bool has_value = op.num_inputs() > 2 && op.input(2).size() > 0;
  const Part value = has_value ? Coefficients(op, 2, {}) : Zeros(op, {op.input(0).dtype, {}});
  Part y = op.input_part(0);
  for (size_t i = axes.size(); i-- > 0;)
    y = PadAxis(op, y, static_cast<int>(axes[i]), pads[i], pads[axes.size() + i], mode, value);
  return {y};
}

Parts CenterCropPad(Composer& op) {
  const Shape sizes = op.input_values(1);
  NumElements(sizes);
  const Ints axes = DistinctAxes(op.arg<Ints>("axes"), op.input(0).rank());
  Require(sizes.size() == axes.size(), "`shape` is ", sizes, ", and needs ", axes.size(), " sizes");
  Part y = op.input_part(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t growth = sizes[i] - y.shape()[axes[i]];
    y = PadAxis(op, y, static_cast<int>(axes[i]), growth / 2, growth - growth / 2, "constant",
                Zeros(op, {op.input(0).dtype, {}}));
  }
  return {y};
}

// The side of a block, for an input whose sizes it must divide as `divides` says.
int64_t BlockSize(const OpContext& op, bool (*divides)(const Shape&, int64_t)) {
  const int64_t block = op.arg<int>("block_size");
  Require(op.input(0).rank() == 4 && block > 0 && divides(op.input(0).shape, block),
          "the input must be [N,C,H,W], and divide into blocks of ", block, " by ", block);
  return block;
}

Parts DepthToSpace(Composer& op) {
  const int64_t b =
      BlockSize(op, [](const Shape& x, int64_t side) { return x[1] % (side * side) == 0; });
  const Part x = op.input_part(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1] / (b * b), x.shape()[2], x.shape()[3]};
  const Part y = op.arg<bool>("blocks_last")
                     ? op.Transpose(op.Reshape(x, {n, c, b, b, h, w}), {0, 1, 4, 2, 5, 3})
                     : op.Transpose(op.Reshape(x, {n, b, b, c, h, w}), {0, 3, 4, 1, 5, 2});
  return {op.Reshape(y, {n, c, h * b, w * b})};
}

Parts SpaceToDepth(Composer& op) {
  const int64_t b = BlockSize(
      op, [](const Shape& x, int64_t side) { return x[2] % side == 0 && x[3] % side == 0; });
  const Part x = op.input_part(0);
  const auto [n, c, h, w] =
      std::array{x.shape()[0], x.shape()[1], x.shape()[2] / b, x.shape()[3] / b};
  const Part y =
      op.Transpose(op.Reshape(x, {n, c, h, b, w, b}),
                   op.arg<bool>("blocks_last") ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  return {op.Reshape(y, {n, c * b * b, h, w})};
}

Schema StridedSliceSchema() {
  Schema schema("StridedSlice");
  schema
      .Doc(
          "X[start:end:step] in some dimensions, as a view. A negative place counts from the end, "
          "and one outside the dimension is clamped to it.")
      .Input("X")
      .Output("Y");
  for (const auto& [name, doc] : {std::pair{"starts", "The first place in each dimension."},
                                  {"ends", "The place before which each stops."},
                                  {"axes", "The dimensions; if empty, the leading ones."},
                                  {"steps", "They may be negative; if empty, ones."}}) {
    schema.OptionalInput(name, kIntegerTypes, "Unless it is empty, in place of the argument.")
        .OptionalArg(name, {ArgumentKind::kInts}, doc);
  }
  return schema.Views(StridedSlice);
}

}  // namespace

DOPPIO_OPERATORS(axes, registry) {
  registry.Add(
      Schema("CheckTensor")
          .Doc("Fails unless X has this dtype and shape. It costs nothing in a run.")
          .Input("X")
          .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString}, "As Cast's `to`.")
          .OptionalArg("shape", {ArgumentKind::kInts}, "A -1 stands for any size.")
          .OptionalArg("names", {ArgumentKind::kStrings},
                       "Of the sizes. State that starts as zeros takes its own from other inputs.")
          .Composite(CheckTensor));
  registry.Add(StridedSliceSchema());
  registry.Add(Schema("MoveAxis")
                   .Doc("X with one dimension in another place, as a view.")
                   .Input("X")
                   .Output("Y")
                   .RequiredArg("source", {ArgumentKind::kInt}, "Its place in X.")
                   .RequiredArg("destination", {ArgumentKind::kInt}, "Its place in Y.")
                   .Composite(MoveAxis)
                   .Gradient(Differentiate));
  registry.Add(Schema("NumpyTile")
                   .Doc("Copies of X, one after another along every dimension.")
                   .Input("X")
                   .Input("repeats", kIntegerTypes, "The number of copies along each.")
                   .Output("Y")
                   .Composite(NumpyTile)
                   .Gradient(Differentiate));
  registry.Add(
      Schema("Pad")
          .Doc("Adds places at the ends of any dimensions, or with negative sizes crops them.")
          .Input("X", kUnquantizedTypes)
          .Input("pads", kIntegerTypes, "Before each dimension, then after each.")
          .OptionalInput("value", kUnquantizedTypes, "What a constant border holds; else 0.")
          .OptionalInput("axes", kIntegerTypes, "The dimensions; else all of them.")
          .Output("Y")
          .Arg("mode", "constant",
               "`constant`, `edge`, `wrap`, or `reflect`, which does not repeat the edge.")
          .Composite(Pad)
          .Gradient(Differentiate));
  registry.Add(
      Schema("CenterCropPad")
          .Doc("Crops X, or pads it with zeros, evenly at both ends; an odd place goes last.")
          .Input("X", kUnquantizedTypes)
          .Input("shape", kIntegerTypes, "The new size of each dimension in `axes`.")
          .Output("Y")
          .Arg("axes", Ints{}, "The dimensions; all of them if empty.")
          .Composite(CenterCropPad)
          .Gradient(Differentiate));
  registry.Add(
      Schema("DepthToSpace")
          .Doc("Spreads channels over square blocks of pixels.")
          .Input("X", kUnquantizedTypes, "[N, C * block_size^2, H, W]")
          .Output("Y", "[N, C, H * block_size, W * block_size]")
          .RequiredArg("block_size", {ArgumentKind::kInt}, "The side of a block.")
          .Arg("blocks_last", false, "A block's channels are adjacent, as in PixelShuffle.")
          .Validate(RequireChannelsFirst)
          .Composite(DepthToSpace)
          .Gradient(Differentiate));
  registry.Add(Schema("SpaceToDepth")
                   .Doc("Undoes DepthToSpace.")
                   .Input("X", kUnquantizedTypes, "[N, C, H * block_size, W * block_size]")
                   .Output("Y", "[N, C * block_size^2, H, W]")
                   .RequiredArg("block_size", {ArgumentKind::kInt}, "The side of a block.")
                   .Arg("blocks_last", false, "As in DepthToSpace.")
                   .Validate(RequireChannelsFirst)
                   .Composite(SpaceToDepth)
                   .Gradient(Differentiate));
}

}  // namespace doppio
