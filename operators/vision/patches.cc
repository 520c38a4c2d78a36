// Operators that read an image's windows at computed places.

#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/schema/differentiate.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/window.h"

#include "doppio/operators/common/channels.h"

namespace doppio {
namespace {

// Each position along `axis` of `shape`, as coordinates in a box of these sizes.
Exprs CoordinatesIn(const Shape& sizes, const Shape& shape, int axis) {
  Exprs coordinates;
  const Strides steps = ContiguousStrides(sizes);
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Expr place = PlaceAlong(shape, axis) / steps[d];
    coordinates.push_back(place - place / sizes[d] * sizes[d]);
  }
  return coordinates;
}

// Each pixel sums the taps that may reach it. Without dilation those are a stride apart.
Parts Col2Im(Composer& op) {
  const Shape image = op.input_values(1);
  const Shape block = op.input_values(2);
  const auto rank = static_cast<int>(image.size());
  const Ints pads = op.has_arg("pads") ? op.arg<Ints>("pads") : Ints(2 * image.size());
  const Window window = {block, ParsePerDimension(op, "stride", rank, 1),
                         ParsePerDimension(op, "dilation", rank, 1), pads};
  Require(rank > 0 && block.size() == image.size() && pads.size() == 2 * image.size() &&
              NumElements(block) > 0 && NumElements(image) > 0 &&
              std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "the image, the block and the window's arguments must have positive values for the same "
          "dimensions");
  Shape blocks;
  Shape candidates;
  for (int d = 0; d < rank; ++d) {
    const int64_t room = image[d] + window.pad_before(d) + window.pad_after(d) - window.extent(d);
    blocks.push_back(room < 0 ? 0 : room / window.strides[d] + 1);
    candidates.push_back(window.dilations[d] == 1 ? DivideUp(block[d], window.strides[d])
                                                  : block[d]);
  }
  const Shape& x = op.input(0).shape;
  Require(x.size() == 3 && x[1] % window.taps() == 0 && x[2] == NumElements(blocks) && x[2] > 0,
          "X must be [N, C * ", window.taps(), ", ", NumElements(blocks), "]");
  Shape shape = image;
  shape.insert(shape.begin(), {x[0], x[1] / window.taps()});
  const Shape grid = {NumElements(candidates), NumElements(image)};
  const Parts sources = op.ComputeAll({}, [&](const Exprs&) {
    const Exprs pixel = CoordinatesIn(image, grid, 1);
    const Exprs candidate = CoordinatesIn(candidates, grid, 0);
    Expr taps = 0;
    Expr places = 0;
    Expr reaches = Cast(1, DType::kBool);
    for (int d = 0; d < rank; ++d) {
      const int64_t stride = window.strides[d];
      const Expr at = pixel[d] + window.pad_before(d);
      const Expr tap =
          window.dilations[d] == 1 ? at - (at / stride - candidate[d]) * stride : candidate[d];
      const Expr start = at - tap * window.dilations[d];
      reaches = reaches & (tap < block[d]) & (start >= 0) & (start / stride * stride == start) &
                (start / stride < blocks[d]);
      taps = taps * block[d] + tap;
      places = places * blocks[d] + start / stride;
    }
    return Exprs{Where(reaches, taps * x[2] + places, 0), reaches};
  });
  const Part columns = op.Reshape(op.input_part(0), {x[0], shape[1], 1, window.taps() * x[2]});
  return {op.Reshape(op.Compute({columns, sources[0], sources[1]},
                                [](const Exprs& in) {
                                  return ReduceSum(Where(in[2], TakeAlong(in[0], {3}, {in[1]}), 0),
                                                   {2});
                                }),
                     shape)};
}

// The samples are laid out as [N, positions, taps, C], over which a plain convolution slides.
Parts DeformConv(Composer& op) {
  const Part x = AsImages(op, op.input_part(0));
  const Part w = AsImages(op, op.input_part(1));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const Shape y = window.OutputShape(x.shape(), w.shape()[0]);
  const Shape positions(y.begin() + 1, y.end() - 1);
  const int rank = window.rank();
  const int64_t groups = op.arg<int>("offset_group");
  const int64_t channels = x.shape().back();
  Require(groups > 0 && channels % groups == 0, "`offset_group` must divide the ", channels,
          " channels");
  const Shape grid = {y[0], NumElements(positions), window.taps(), groups, 1};
  const auto by_tap = [&](int index, int64_t count) {
    return op.Transpose(InShape(op, index, {y[0], groups, grid[2], count, grid[1]}),
                        {0, 4, 2, 1, 3});
  };
  Parts inputs;
  const Part offsets = by_tap(2, rank);
  for (int d = 0; d < rank; ++d) inputs.push_back(op.Slice(offsets, 4, d, 1));
  if (IsGiven(op, 4)) inputs.push_back(by_tap(4, 1));
  const DType real = Widened(x.dtype());
  // For each corner around a sample, its pixel and its weight.
  Parts corners = op.ComputeAll(inputs, [&](const Exprs& in) {
    const Exprs position = CoordinatesIn(positions, grid, 1);
    const Exprs tap = CoordinatesIn(window.kernels, grid, 2);
    Exprs pairs = {Cast(0, DType::kInt64),
                   std::ssize(in) > rank ? Cast(in.back(), real) : Cast(1, real)};
    for (int d = 0; d < rank; ++d) {
      const int64_t size = x.shape()[d + 1];
      const Expr at = Cast(position[d] * window.strides[d] + tap[d] * window.dilations[d] -
                               window.pad_before(d),
                           real) +
                      Cast(in[d], real);
      const Exprs outer = std::exchange(pairs, {});
      for (size_t i = 0; i < 2 * outer.size(); i += 2) {
        const int side = i < outer.size() ? 0 : 1;
        const Expr place = Floor(at) + side;
        const Expr is_inside = (place >= 0) & (place < size);
        const Expr share = side == 0 ? 1 - (at - Floor(at)) : at - Floor(at);
        pairs.push_back(outer[i % outer.size()] * size +
                        Cast(Where(is_inside, place, 0), DType::kInt64));
        pairs.push_back(outer[i % outer.size() + 1] * Where(is_inside, share, 0));
      }
    }
    return pairs;
  });
  corners.push_back(
      op.Reshape(op.Contiguous(x), {y[0], SizeFrom(x.shape(), 1) / std::max<int64_t>(channels, 1),
                                    1, groups, channels / groups}));
  const Part samples = op.Compute(corners, [&](const Exprs& in) {
    Expr sum = Cast(0, real);
    for (size_t i = 0; i + 1 < in.size(); i += 2)
      sum = sum + Widen(TakeAlong(in.back(), {1}, {in[i]})) * in[i + 1];
    return Cast(sum, x.dtype());
  });
  Parts layer = {op.Reshape(samples, {y[0], grid[1], grid[2], channels}), op.Derive([&] {
                   return op.Reshape(w, {y.back(), 1, grid[2], w.shape().back()});
                 })};
  if (IsGiven(op, 3)) layer.push_back(op.input_part(3));
  return {FromImages(
      op,
      op.Reshape(op.Add("Conv", layer, {{"order", "NHWC"}, {"group", op.argument("group")}}), y))};
}

Exprs AffineGrid(const OpContext& op, const Exprs& in) {
  Shape shape = op.input_values(1);
  const int64_t rank = std::ssize(shape) - 2;
  Require(rank > 0 && in[0].shape() == Shape{shape[0], rank, rank + 1},
          "the matrices must be [N, D, D + 1], for a size of [N, C] and D sides");
  shape.erase(shape.begin() + 1);
  shape.push_back(rank);
  Shape matrices(shape.size() + 1, 1);
  matrices[0] = shape[0];
  matrices.end()[-2] = rank;
  matrices.back() = rank + 1;
  const Expr theta = Reshape(Widen(in[0]), matrices);
  matrices.pop_back();
  const auto column = [&](int64_t c) {
    return Reshape(TakeAlong(theta, {rank + 2}, {Cast(c, DType::kInt64)}), matrices);
  };
  Expr grid = column(rank);
  for (int d = 1; d <= rank; ++d) {
    const Expr twice = Cast(2 * PlaceAlong(shape, d) + 1 - shape[d], theta.dtype());
    const bool aligns = op.arg<bool>("align_corners");
    grid = grid +
           column(rank - d) *
               (aligns && shape[d] == 1 ? twice - 1 : twice / (aligns ? shape[d] - 1 : shape[d]));
  }
  return {Cast(grid, in[0].dtype())};
}

Schema WithStridesAndPads(Schema schema) {
  return schema.OptionalArg("strides", {ArgumentKind::kInts}, "As in Conv.")
      .OptionalArg("pads", {ArgumentKind::kInts}, "As in Conv.");
}

Parts MaxUnpool(Composer& op) {
  const Part x = op.input_part(0);
  const Ints& kernels = op.arg<Ints>("kernels");
  const auto rank = static_cast<int>(kernels.size());
  const Ints strides = ParsePerDimension(op, "stride", rank, 1);
  const Ints pads = op.has_arg("pads") ? op.arg<Ints>("pads") : Ints(2 * kernels.size());
  Require(x.rank() == rank + 2 && pads.size() == 2 * kernels.size(),
          "X must be [N, C, spatial...], with a kernel's size for each of those");
  Shape shape = x.shape();
  for (int d = 0; d < rank; ++d)
    shape[d + 2] = (shape[d + 2] - 1) * strides[d] + kernels[d] - pads[d] - pads[rank + d];
  if (op.num_inputs() > 2) shape = op.input_values(2);
  const Part zeros = op.Compute(
      {}, [&](const Exprs&) { return BroadcastTo(Cast(0, x.dtype()), {NumElements(shape)}); });
  return {op.Reshape(op.Add("ScatterElements", {zeros, InShape(op, 1, {x.spec.size()}),
                                                op.Reshape(x, {x.spec.size()})}),
                     shape)};
}

}  // namespace

DOPPIO_OPERATORS(patches, registry) {
  constexpr DTypeSet kFloatsOrNone = kFloatTypes | DTypeSet{DType::kInt64};
  registry.Add(WithStridesAndPads(Schema("Col2Im"))
                   .OptionalArg("dilations", {ArgumentKind::kInts}, "As in Conv.")
                   .Doc("Adds up blocks at their places in an image.")
                   .Input("X", kNumberTypes, "[N, C * the elements of a block, blocks]")
                   .Input("image", kIntegerTypes, "Its sides.")
                   .Input("block", kIntegerTypes, "Its sides.")
                   .Output("Y", "[N, C, sides...]")
                   .Validate(RequireChannelsFirst)
                   .Composite(Col2Im)
                   .Gradient(Differentiate));
  registry.Add(
      WithWindowArgs(Schema("DeformConv"))
          .Doc("Conv, with each tap moved by an offset of its own, and interpolated linearly.")
          .Input("X", kFloatTypes)
          .Input("W", kFloatTypes)
          .Input("offsets", kFloatTypes, "[N, offset_group * taps * dimensions, positions...]")
          .OptionalInput("B", kFloatsOrNone, "[O], or an empty int64 vector.")
          .OptionalInput("mask", kFloatsOrNone,
                         "[N, offset_group * taps, positions...]. It multiplies the taps.")
          .Output("Y")
          .Arg("group", 1, "As in Conv.")
          .Arg("offset_group", 1, "So many groups of channels have offsets of their own.")
          .Validate(RequireChannelsFirst)
          .Composite(DeformConv)
          .Gradient(Differentiate));
  registry.Add(Schema("AffineGrid")
                   .Doc("The grid with which GridSample applies an affine map.")
                   .Input("theta", kFloatTypes, "[N, D, D + 1]")
                   .Input("size", kIntegerTypes, "The shape of the result of GridSample.")
                   .Output("grid")
                   .Arg("align_corners", false, "As in GridSample.")
                   .Expression(AffineGrid));
  registry.Add(WithStridesAndPads(Schema("MaxUnpool"))
                   .RequiredArg("kernels", {ArgumentKind::kInts}, "As in MaxPool.")
                   .Doc("Puts maxima back at their places, among zeros.")
                   .Input("X", kFloatTypes)
                   .Input("indices", kIntegerTypes, "From MaxPoolIndices.")
                   .OptionalInput("shape", kIntegerTypes,
                                  "Of Y; else the least that the pooling may have had.")
                   .Output("Y")
                   .Validate(RequireChannelsFirst)
                   .Composite(MaxUnpool));
}

}  // namespace doppio
