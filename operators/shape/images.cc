// Operators that move the channels and pixels of images.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/shape/arguments.h"

namespace doppio {
namespace {

// Whether to rearrange along this axis with Gather. The CPU's engine is slow at interleaving single
// elements, and a vector gather is not.
bool PrefersGather(const Composer& op, const Part& x, int axis) {
  return op.device().is_cpu() && axis == x.rank() - 1 && std::in_range<int32_t>(x.shape()[axis]);
}

// Place i of the result, of `size`, comes from place `source(i)`.
Part Pick(Composer& op, const Part& x, int axis, int64_t size,
          const std::function<int64_t(int64_t)>& source) {
  Ints sources(size);
  for (int64_t i = 0; i < size; ++i) sources[i] = source(i);
  const DType dtype = std::in_range<int32_t>(x.shape()[axis]) ? DType::kInt32 : DType::kInt64;
  return op.Add("Gather", {x, ConstantPart(op, Tensor::From({size}, sources).Cast(dtype))},
                {{"axis", axis}});
}

bool CanInterleave(const Part& x, int64_t groups) {
  const size_t width = SizeOf(x.dtype());
  return (width == 1 || width == 4) && 2 <= groups && groups <= 4 &&
         x.shape().back() >= 16 * groups;
}

Part ShuffleChannels(Composer& op, const Part& x, int axis) {
  const int64_t groups = op.arg<int64_t>("group");
  const int64_t channels = x.shape()[axis];
  Require(groups > 0 && channels % groups == 0, "`group` is ", groups, ", and must divide the ",
          channels, " channels");
  Require(x.spec.quantization.axis != axis,
          "the channels have scales of their own; Dequantize first");
  if (PrefersGather(op, x, axis)) {
    if (CanInterleave(x, groups)) return op.Add("_Interleave", {x}, {{"group", groups}});
    return Pick(op, x, axis, channels,
                [&](int64_t i) { return i % groups * (channels / groups) + i / groups; });
  }
  const Part grouped = op.Reshape(
      x, {SizeBefore(x.shape(), axis), groups, channels / groups, SizeFrom(x.shape(), axis + 1)});
  return op.Reshape(op.Transpose(grouped, {0, 2, 1, 3}), x.shape());
}

Part FilledLike(Composer& op, const Part& x, const Shape& shape) {
  const float value = op.arg<float>("value");
  Require(x.spec.quantization.axis < 0, "a constant border needs one scale for the whole tensor");
  const Part element = op.Compute({}, [&](const Exprs&) {
    const Expr real = Cast(value, DType::kFloat32);
    return kQuantizedTypes.contains(x.dtype()) ? Quantize(real, x.dtype(), x.spec.quantization)
                                               : Cast(real, x.dtype());
  });
  return op.Expand(element, shape);
}

// The `size` rows or columns that come before or after x.
Part ImageBorder(Composer& op, const Part& x, int axis, int64_t size, bool after) {
  const std::string& mode = op.arg<std::string>("mode");
  const int64_t extent = x.shape()[axis];
  Shape shape = x.shape();
  shape[axis] = size;
  if (mode == "constant") return FilledLike(op, x, shape);
  Require(extent > (mode == "edge" ? 0 : size), "a side of ", extent, " is too short for ", size,
          " of `", mode, "` padding");
  return mode == "edge" ? op.Expand(op.Slice(x, axis, after ? extent - 1 : 0, 1), shape)
                        : op.Slice(x, axis, after ? extent - 2 : size, size, -1);
}

Parts WithBorders(Composer& op, const Part& x, int axis, int64_t before, int64_t after) {
  Parts parts;
  if (before > 0) parts.push_back(ImageBorder(op, x, axis, before, false));
  parts.push_back(x);
  if (after > 0) parts.push_back(ImageBorder(op, x, axis, after, true));
  return parts;
}

// A grid of up to nine views, so that each element is written once.
Part PadImage(Composer& op, const Part& x, int channel_axis) {
  const std::string& mode = op.arg<std::string>("mode");
  Require(mode == "constant" || mode == "reflect" || mode == "edge", "`mode` is ",
          op.argument("mode"), ", and must be constant, reflect or edge");
  const int height = HeightAxis(op, channel_axis);
  const Ints pads = ImagePads(op);
  const auto join = [&](const Parts& parts, int axis) {
    return parts.size() == 1 ? parts[0] : op.Concat(parts, axis);
  };
  Parts bands = WithBorders(op, x, height, pads[0], pads[2]);
  for (Part& band : bands) {
    band = join(WithBorders(op, band, height + 1, pads[1], pads[3]), height + 1);
  }
  Part y = join(bands, height);
  for (const int side : {0, 1}) {
    const int64_t begin = std::max<int64_t>(-pads[side], 0);
    const int64_t size = x.shape()[height + side] + pads[side] + pads[side + 2];
    Require(size >= 0, "the pads ", pads, " crop more than there is");
    y = op.Slice(y, height + side, begin, size);
  }
  return y;
}

// The products and quotients are rounded to float32, as in Caffe2.
Part PickNearest(Composer& op, const Part& x, int axis, float scale) {
  const int64_t extent = x.shape()[axis];
  const auto size = static_cast<int64_t>(static_cast<float>(extent) * scale);
  return Pick(op, x, axis, size, [&](int64_t i) {
    return std::min(static_cast<int64_t>(static_cast<float>(i) / scale), extent - 1);
  });
}

Part RepeatPixels(Composer& op, const Part& x, int height, int64_t down, int64_t across) {
  Shape apart = x.shape();
  apart.insert(apart.begin() + height + 2, 1);
  apart.insert(apart.begin() + height + 1, 1);
  const Part once = op.Reshape(x, apart);
  apart[height + 1] = down;
  apart[height + 3] = across;
  Shape resized = x.shape();
  resized[height] *= down;
  resized[height + 1] *= across;
  return op.Reshape(op.Expand(once, apart), resized);
}

Parts Resize(Composer& op, float down, float across) {
  return InStoredOrder(op, [&](const Part& x, int channel_axis) {
    const int height = HeightAxis(op, channel_axis);
    for (const auto& [axis, scale] : {std::pair{height, down}, std::pair{height + 1, across}}) {
      const auto extent = static_cast<float>(std::max<int64_t>(x.shape()[axis], 1));
      Require(scale > 0 && extent * scale <= 0x1p24F, "a scale is ", scale,
              ", and must be positive and give a side of at most 2^24");
    }
    if (down == std::floor(down) && across == std::floor(across) &&
        (across == 1 || !PrefersGather(op, x, height + 1))) {
      return Parts{RepeatPixels(op, x, height, std::llround(down), std::llround(across))};
    }
    return Parts{PickNearest(op, PickNearest(op, x, height + 1, across), height, down)};
  });
}

Parts ResizeNearest(Composer& op) {
  if (op.num_inputs() == 1) {
    return Resize(op, op.arg<float>("height_scale"), op.arg<float>("width_scale"));
  }
  // A shape may depend only on integers, so the scales pass as their bits.
  const Part scales = op.input_part(1);
  Require(scales.spec.size() == 2, "`scales` is ", scales.spec, ", and must have two elements");
  const Part bits = op.View(scales, {DType::kInt32, scales.shape()}, scales.strides, 0);
  return {op.Add("_ResizeByBits", {op.input_part(0), bits}, {{"order", op.argument("order")}})};
}

Parts ResizeByBits(Composer& op) {
  const Ints bits = op.input_values(1);
  const auto scale = [&](int i) { return std::bit_cast<float>(static_cast<int32_t>(bits[i])); };
  return Resize(op, scale(0), scale(1));
}

Schema OnImages(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X")
      .Output("Y")
      .Arg("order", "NCHW", "NCHW or NHWC.")
      .Gradient(Differentiate);
}

CompositeFunction Moving(Part (*move)(Composer&, const Part&, int channel_axis)) {
  return [move](Composer& op) {
    return InStoredOrder(op, [&](const Part& x, int axis) { return Parts{move(op, x, axis)}; });
  };
}

Schema Reordering(std::string type, std::string doc, Part (*reorder)(Composer&, const Part&)) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X")
      .Output("Y")
      .Composite([reorder](Composer& op) { return Parts{reorder(op, op.input_part(0))}; })
      .Gradient(Differentiate);
}

}  // namespace

DOPPIO_OPERATORS(images, registry) {
  registry.Add(Reordering("NCHW2NHWC", "X with dimension 1 last, as a view.", ToChannelsLast));
  registry.Add(
      Reordering("NHWC2NCHW", "X with its last dimension second, as a view.", ToChannelsFirst));
  registry.Add(OnImages("ChannelShuffle", "Takes a channel from each group in turn.")
                   .Arg("group", 1, "The number of groups. It divides the channels.")
                   .IgnoredArgs({"kernel"})
                   .Composite(Moving(ShuffleChannels))
                   .Gradient([](Backward& b) {
                     b.Add("ChannelShuffleGradient", {b.output_gradient(0)}, {b.input_gradient(0)});
                   }));

  Schema pad = OnImages(
      "PadImage", "Adds a border to each image of X, which has rank 4. A negative size crops.");
  pad.Arg("mode", "constant", "`constant`, `edge`, or `reflect`, which does not repeat the edge.")
      .Arg("value", 0.0F, "What a constant border holds.")
      .Arg("pad", 0, "The size of each side that is not given.")
      .Arg("pads", Ints{}, "Top, left, bottom and right, in place of the other sizes.")
      .Arg("legacy_pad", 0, "Only 0.")
      .IgnoredArgs({"kernel"});
  for (const std::string side : {"top", "left", "bottom", "right"}) {
    pad.OptionalArg(StrCat("pad_", side[0]), {ArgumentKind::kInt}, StrCat("At the ", side, "."));
  }
  registry.Add(pad.Composite(Moving(PadImage)));

  registry.Add(OnImages("ResizeNearest",
                        "Scales each image of X, which has rank 4. A side becomes floor(side * "
                        "scale), and position i comes from floor(i / scale).")
                   .OptionalInput("scales", {DType::kFloat32},
                                  "Of the height and the width, in place of the arguments.")
                   .Arg("height_scale", 1.0F, "Above 0.")
                   .Arg("width_scale", 1.0F, "Above 0.")
                   .Composite(ResizeNearest));
  registry.Add(OnImages("_ResizeByBits", "ResizeNearest, given the bits of its scales.")
                   .Input("bits", {DType::kInt32})
                   .Composite(ResizeByBits));
}

}  // namespace doppio
