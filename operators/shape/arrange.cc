// Operators that cut, repeat and join tensors.

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/schema/views.h"
#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Ints SliceBounds(const OpContext& op, int input, std::string_view name) {
  Require(op.num_inputs() != 2 && (op.num_inputs() == 3) != op.has_arg(name),
          "give `starts` and `ends` both as inputs or both as arguments");
  return op.has_arg(name) ? op.arg<Ints>(name) : op.input_values(input);
}

std::vector<TensorView> Slice(const OpContext& op, const Strides& strides) {
  const TensorSpec& x = op.input(0);
  const Ints starts = SliceBounds(op, 1, "starts");
  const Ints ends = SliceBounds(op, 2, "ends");
  Require(starts.size() == ends.size() && std::ssize(starts) <= x.rank(), "`starts` is ", starts,
          " and `ends` is ", ends, "; they must have one length, of at most ", x.rank());
  TensorView view = {x, strides};
  for (int d = 0; d < std::ssize(starts); ++d) {
    const int64_t size = x.shape[d];
    if (size == 0) continue;
    const auto place = [size](int64_t at) { return at < 0 ? size + 1 + at : std::min(at, size); };
    const int64_t begin = place(starts[d]);
    const int64_t end = place(ends[d]);
    Require(0 <= begin && begin <= end, "dimension ", d, " has size ", size, ", and no slice from ",
            starts[d], " to ", ends[d]);
    view = Sliced(std::move(view), d, begin, end - begin);
  }
  return {view};
}

std::vector<TensorView> Expand(const OpContext& op, const Strides& strides) {
  const TensorSpec& x = op.input(0);
  Shape wanted = op.input_values(1);
  std::ranges::replace(wanted, -1, 1);
  NumElements(wanted);
  return {Expanded({x, strides}, BroadcastShapes(x.shape, wanted))};
}

Parts Tile(Composer& op) {
  const int64_t tiles = IntInputOrArg(op, 1, "tiles");
  const int axis = CanonicalAxis(IntInputOrArg(op, 2, "axis"), op.input(0).rank());
  Require(tiles >= 0, "`tiles` is ", tiles, ", and may not be negative");
  Shape tiled = op.input(0).shape;
  Shape apart = tiled;
  tiled[axis] = NumElements({tiles, tiled[axis]});
  apart.insert(apart.begin() + axis, 1);
  const Part one = op.Reshape(op.input_part(0), apart);
  apart[axis] = tiles;
  return {op.Reshape(op.Expand(one, apart), tiled)};
}

Parts Concat(Composer& op) {
  const bool stacks = op.arg<bool>("add_axis");
  const TensorSpec& first = op.input(0);
  const int64_t channels = IsChannelsLast(op) ? 3 : 1;
  const int axis = CanonicalAxis(op.has_arg("axis") ? op.arg<int64_t>("axis") : channels,
                                 first.rank() + (stacks ? 1 : 0));
  Parts parts;
  for (int i = 0; i < op.num_inputs(); ++i) {
    Part& part = parts.emplace_back(op.input_part(i));
    if (!stacks) continue;
    Shape shape = part.shape();
    Require(shape == first.shape, "with `add_axis` the inputs must have one shape, and have ",
            first.shape, " and ", shape);
    shape.insert(shape.begin() + axis, 1);
    part = op.Reshape(part, shape);
  }
  Parts results = {op.Concat(parts, axis)};
  if (op.num_outputs() == 2) {
    Ints sizes;
    for (const Part& part : parts) sizes.push_back(part.shape()[axis]);
    results.push_back(ConstantPart(op, Tensor::From({op.num_inputs()}, sizes).Cast(DType::kInt32)));
  }
  return results;
}

}  // namespace

DOPPIO_OPERATORS(arrange, registry) {
  registry.Add(
      Schema("Slice")
          .Doc("A box of X, as a view. A negative position counts from one past the end, so -1 is "
               "the end; so is any position past it.")
          .Input("X")
          .OptionalInput("starts", kIntegerTypes, "In place of the argument.")
          .OptionalInput("ends", kIntegerTypes, "In place of the argument.")
          .Output("Y")
          .OptionalArg("starts", {ArgumentKind::kInts}, "For each leading dimension, the first.")
          .OptionalArg("ends", {ArgumentKind::kInts}, "For each of those, one past the last.")
          .Views(Slice));
  registry.Add(Schema("Expand")
                   .Doc("X broadcast against a shape as in NumPy, as a view.")
                   .Input("X")
                   .Input("shape", kIntegerTypes, "A -1 keeps the size that X has there.")
                   .Output("Y")
                   .Views(Expand));
  registry.Add(Schema("Tile")
                   .Doc("Copies of X, one after another along a dimension.")
                   .Input("X")
                   .OptionalInput("tiles", kIntegerTypes, "In place of the argument.")
                   .OptionalInput("axis", kIntegerTypes, "In place of the argument.")
                   .Output("Y")
                   .Arg("tiles", 1, "The number of copies.")
                   .Arg("axis", 0, "The dimension that grows.")
                   .Composite(Tile)
                   .Gradient(Differentiate));
  registry.Add(
      Schema("Concat")
          .Doc("Joins the inputs along one dimension. Where they can, their producers write "
               "straight into Y.")
          .InputList("X")
          .Output("Y")
          .OptionalOutput("split", "The size of each input along the dimension, as int32.")
          .OptionalArg("axis", {ArgumentKind::kInt}, "The dimension to join along.")
          .Arg("order", "NCHW", "Without `axis`: dimension 1 is joined, or with NHWC dimension 3.")
          .Arg("add_axis", false, "Stack the inputs along a new dimension.")
          .Composite(Concat)
          .Gradient(Differentiate));
}

}  // namespace doppio
