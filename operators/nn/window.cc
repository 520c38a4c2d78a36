#include "doppio/operators/nn/window.h"

#include <algorithm>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/channels.h"

namespace doppio {
namespace {

// The values of `legacy_pad`.
enum Padding : uint8_t { kExplicit, kValid, kSame, kRoundUp, kSameOddFirst, kCeiling };

// Products of a few such sizes cannot overflow.
constexpr int64_t kLargestArgument = int64_t{1} << 30;

Shape Spatial(const Shape& shape) { return {shape.begin() + 1, shape.end() - 1}; }

// `sides` names the values of a window of two dimensions one by one.
Ints ParseList(const OpContext& op, const std::string& name, const Strings& sides, int rank,
               size_t count, int64_t fallback) {
  Ints values(count, op.has_arg(name) ? op.arg<int64_t>(name) : fallback);
  if (!op.has_arg(name) && op.has_arg(name + "s") && !op.arg<Ints>(name + "s").empty())
    values = op.arg<Ints>(name + "s");
  Require(values.size() == count, "`", name, "s` is ", values, ", but an input with ", rank,
          " spatial dimensions needs ", count, " values");
  for (size_t i = 0; i < sides.size(); ++i) {
    if (op.has_arg(name) || !op.has_arg(name + sides[i])) continue;
    Require(rank == 2, "`", name, sides[i], "` is for two spatial dimensions, and the input has ",
            rank, "; use `", name, "s`");
    values[i] = op.arg<int64_t>(name + sides[i]);
  }
  for (const int64_t value : values) {
    Require(value >= 0 && value <= kLargestArgument, "`", name, "` has ", value,
            ", and must be from 0 to ", kLargestArgument);
  }
  return values;
}

Padding ParsePadding(const OpContext& op) {
  const auto padding = op.arg<int64_t>("legacy_pad");
  Require(
      padding >= kExplicit && padding <= kCeiling, "`legacy_pad` is ", padding,
      ", and must be 0 (explicit), 1 (VALID), 2 (SAME), 3 (Caffe's pooling), 4 (SAME_LOWER) or ",
      "5 (ceil_mode)");
  return static_cast<Padding>(padding);
}

// Kernel sizes that the net leaves out are 0.
Window Parse(const OpContext& op, int rank) {
  Window window = {ParsePerDimension(op, "kernel", rank, 0),
                   ParsePerDimension(op, "stride", rank, 1),
                   ParsePerDimension(op, "dilation", rank, 1),
                   ParseList(op, "pad", {"_t", "_l", "_b", "_r"}, rank, size_t{2} * rank, 0)};
  Require(std::ranges::min(window.strides) > 0 && std::ranges::min(window.dilations) > 0,
          "the strides ", window.strides, " and dilations ", window.dilations, " must be positive");
  const Padding padding = ParsePadding(op);
  Require((padding != kValid && padding != kSame && padding != kSameOddFirst) ||
              std::ranges::max(window.pads) == 0,
          "`legacy_pad` decides the padding, so leave out the pads ", window.pads);
  return window;
}

Window ParseForFilter(const OpContext& op, const Shape& filter) {
  const Shape sizes = Spatial(filter);
  Window window = Parse(op, static_cast<int>(sizes.size()));
  Require(std::ranges::max(window.kernels) == 0 || window.kernels == sizes, "the kernel is ",
          window.kernels, ", but the filter's spatial sizes are ", sizes, " in the order ",
          op.argument("order"));
  Require(std::ranges::min(sizes) > 0, "the filter's spatial sizes ", sizes, " must be positive");
  window.kernels = sizes;
  return window;
}

Window FitTo(Window window, const Shape& input, Padding padding) {
  for (int d = 0; d < window.rank(); ++d) {
    const int64_t size = input[d + 1];
    const int64_t stride = window.strides[d];
    int64_t& before = window.pads[d];
    int64_t& after = window.pads[window.rank() + d];
    const auto padding_for = [&](int64_t positions) {
      return std::max<int64_t>((positions - 1) * stride + window.extent(d) - size, 0);
    };
    if (padding == kSame || padding == kSameOddFirst) {
      const int64_t total = padding_for((size + stride - 1) / stride);
      before = padding == kSame ? total / 2 : total - total / 2;
      after = total - before;
    } else if (padding == kRoundUp) {
      int64_t positions = (size + 2 * before - window.extent(d) + 2 * stride - 1) / stride;
      if (before > 0 && (positions - 1) * stride >= size + before) --positions;
      after = positions > 0 ? std::max<int64_t>(padding_for(positions) - before, 0) : before;
    } else if (padding == kCeiling) {
      int64_t positions = (size + before + after - window.extent(d) + 2 * stride - 1) / stride;
      if ((positions - 1) * stride >= size + before) --positions;
      if (positions > 0) after = std::max<int64_t>(padding_for(positions) - before, 0);
    }
    Require(size + before + after >= window.extent(d), "the window spans ", window.extent(d),
            " along spatial dimension ", d, ", where the padded input has only ",
            size + before + after, "; check `order` and the input's size");
  }
  return window;
}

}  // namespace

Schema WithWindowArgs(Schema schema) {
  schema.Arg("order", std::string("NCHW"), "Or NHWC, with the channels last.");
  const auto declare = [&](const std::string& name, const Strings& sides, const std::string& doc) {
    schema.OptionalArg(name + "s", {ArgumentKind::kInts}, doc);
    schema.OptionalArg(name, {ArgumentKind::kInt}, "One value for all of `" + name + "s`.");
    for (const std::string& side : sides)
      schema.OptionalArg(name + side, {ArgumentKind::kInt}, "One of `" + name + "s`, in 2-D.");
  };
  declare("kernel", {"_h", "_w"}, "The window's size in each spatial dimension.");
  declare("stride", {"_h", "_w"}, "The window's steps; by default 1.");
  declare("dilation", {"_h", "_w"}, "The distances between the window's taps; by default 1.");
  declare("pad", {"_t", "_l", "_b", "_r"}, "Before each dimension, then after each; by default 0.");
  return schema.Arg(
      "legacy_pad", 0,
      "1: no padding. 2: the output has input / stride positions, rounded up, and "
      "the odd padding goes last. 3: sizes round up, as in Caffe's pooling. "
      "4: as 2, but the odd padding goes first. 5: sizes round up, as with PyTorch's `ceil_mode`.");
}

Schema WithCanonicalWindowArgs(Schema schema) {
  for (const char* name : {"kernels", "strides", "dilations", "pads"})
    schema.RequiredArg(name, {ArgumentKind::kInts}, "As in Window.");
  return schema;
}

Ints ParsePerDimension(const OpContext& op, const std::string& name, int rank, int64_t fallback) {
  return ParseList(op, name, {"_h", "_w"}, rank, rank, fallback);
}

Window ParseConvWindow(const OpContext& op, const Shape& input, const Shape& filter) {
  Require(filter.size() == input.size(), "the input has ", input.size(),
          " dimensions and the filter ", filter.size(), "; they must have as many");
  return FitTo(ParseForFilter(op, filter), input, ParsePadding(op));
}

Window ParsePoolWindow(const OpContext& op, const Shape& input) {
  Window window = Parse(op, static_cast<int>(input.size()) - 2);
  const Shape sizes = Spatial(input);
  Require(std::ranges::min(sizes) > 0, "the spatial sizes ", sizes, " leave nothing to pool");
  if (op.arg<bool>("global_pooling")) {
    Require(std::ranges::max(window.pads) == 0 && std::ranges::max(window.dilations) == 1,
            "`global_pooling` takes no padding or dilation");
    window.kernels = sizes;
    return window;
  }
  Require(std::ranges::min(window.kernels) > 0,
          "it needs the window's size: give `kernel`, `kernels` or `global_pooling`");
  Require(window.taps() <= kLargestArgument, "the kernel ", window.kernels, " has more than ",
          kLargestArgument, " taps");
  for (int d = 0; d < window.rank(); ++d) {
    Require(std::max(window.pad_before(d), window.pad_after(d)) < window.extent(d), "the pads ",
            window.pads, " must be smaller than the kernel ", window.kernels);
  }
  return FitTo(std::move(window), input, ParsePadding(op));
}

Ints PaddingAddedByCeiling(const OpContext& op, const Window& window) {
  const Window given = ParsePadding(op) == kCeiling ? Parse(op, window.rank()) : window;
  Ints added(window.rank());
  for (int d = 0; d < window.rank(); ++d) added[d] = window.pad_after(d) - given.pad_after(d);
  return added;
}

Window ParseTransposedWindow(const OpContext& op, const Shape& filter) {
  Require(ParsePadding(op) != kRoundUp && ParsePadding(op) != kCeiling,
          "`legacy_pad` 3 and 5 are for pooling");
  return ParseForFilter(op, filter);
}

Part AsImages(Composer& op, const Part& part) {
  Require(part.rank() >= 3 && part.rank() <= 5, "the shape ", part.shape(),
          " must have a batch, channels, and one to three spatial dimensions");
  return IsChannelsLast(op) ? part : ToChannelsLast(op, part);
}

Part FromImages(Composer& op, const Part& part) {
  return IsChannelsLast(op) ? part : ToChannelsFirst(op, part);
}

Part AsOutputImages(Composer& op, int index, const Shape& shape) {
  Shape own = shape;
  if (!IsChannelsLast(op)) std::rotate(own.begin() + 1, own.end() - 1, own.end());
  Require(op.input(index).shape == own, "input ", index, " has the shape ", op.input(index).shape,
          ", but the layer's output has ", own, "; give it the forward operator's arguments");
  return AsImages(op, op.input_part(index));
}

int64_t ParseGroup(const OpContext& op, int64_t filters) {
  const int64_t group = op.arg<int>("group");
  Require(group > 0 && filters % group == 0, "`group` is ", group,
          ", and must divide the filter's first dimension, ", filters);
  return group;
}

int64_t ParseConvGroup(const OpContext& op, const Shape& input, const Shape& filter) {
  const int64_t group = ParseGroup(op, filter[0]);
  Require(input.back() % group == 0 && input.back() / group == filter.back(), "the input has ",
          input.back(), " channels, but the filter takes ", filter.back(), " in each of ", group,
          " group(s); check `order` and `group`");
  return group;
}

}  // namespace doppio
