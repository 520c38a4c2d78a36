#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/window.h"
#include "doppio/operators/parts.h"

namespace doppio {
namespace {

// A GPU's tensor cores read 16 bytes of channels at a time, and a picture has fewer.
int64_t PaddedChannels(const Composer& op, const Part& x, int64_t group) {
  const int64_t channels = x.shape().back();
  if (op.device().is_cpu() || group > 1 || channels < 3) return channels;
  return std::max<int64_t>(channels, 16 / SizeOf(x.dtype()));
}

// Appends channels of zeros in one loop, which also brings the others together.
Part PadChannels(Composer& op, const Part& part, int64_t channels) {
  if (channels == part.shape().back()) return part;
  Parts planes;
  for (int64_t c = 0; c < part.shape().back(); ++c)
    planes.push_back(op.Slice(part, part.rank() - 1, c, 1));
  return op.Compute(planes, [&](const Exprs& in) {
    Expr padded = Cast(0, part.dtype());
    for (size_t c = 0; c < in.size(); ++c) padded = Where(Position({channels}) == c, in[c], padded);
    return padded;
  });
}

Part Convolve(Composer& op) {
  RequireOneInputDType(op);
  const Part x = AsImages(op, op.input_part(0));
  const Part w = AsImages(op, op.input_part(1));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const int64_t channels = w.shape()[0];
  const int64_t group = ParseConvGroup(op, x.shape(), w.shape());
  const Part bias = PrepareBias(op, 2, channels);
  Part y;
  if (x.spec.size() == 0 || channels == 0) {
    y = BiasAlone(op, bias, window.OutputShape(x.shape(), channels));
  } else {
    Arguments arguments = window.ToArguments();
    arguments["group"] = group;
    const int64_t padded = PaddedChannels(op, x, group);
    const Part filter = op.Derive([&] {
      return PrepareFilter(op, PadChannels(op, w, padded / group), group,
                           IsDepthwise(padded, channels, group));
    });
    y = op.Add("_Conv", {CastPart(op, PadChannels(op, x, padded), bias.dtype()), filter, bias},
               std::move(arguments));
  }
  return FromImages(op, CastPart(op, y, x.dtype()));
}

// [C, kernels..., O / group] to [O, kernels..., C / group].
Part ExchangeChannels(Composer& op, const Part& filter, int64_t group) {
  Shape shape = filter.shape();
  shape[0] /= group;
  shape.insert(shape.begin(), group);
  Ints axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[1], axes.back());
  const Part exchanged = op.Transpose(op.Reshape(filter, shape), axes);
  shape.assign(exchanged.shape().begin() + 1, exchanged.shape().end());
  shape[0] *= group;
  return op.Reshape(exchanged, shape);
}

Parts ConvolveTransposed(Composer& op) {
  RequireOneInputDType(op);
  const Part x = AsImages(op, op.input_part(0));
  const Part w = AsImages(op, op.input_part(1));
  Require(w.rank() == x.rank() && w.shape()[0] == x.shape().back(), "the input has ",
          x.shape().back(), " channels and ", x.rank(), " dimensions, but the filter has ",
          w.shape()[0], " and ", w.rank(), "; check `order`");
  const Window window = ParseTransposedWindow(op, w.shape());
  const Ints adjs = ParsePerDimension(op, "adj", window.rank(), 0);
  const int64_t group = ParseGroup(op, w.shape()[0]);
  const Shape shape = window.TransposedShape(x.shape(), adjs, w.shape().back() * group);
  Require(*std::min_element(shape.begin() + 1, shape.end() - 1) > 0, "the pads ", window.pads,
          " leave no output");
  const Part bias = PrepareBias(op, 2, shape.back());
  Part y;
  if (x.spec.size() == 0 || shape.back() == 0) {
    y = BiasAlone(op, bias, shape);
  } else {
    Arguments arguments = window.ToArguments();
    arguments["group"] = group;
    arguments["adjs"] = adjs;
    const Part filter = op.Derive([&] {
      return PrepareFilter(op, op.device().is_cpu() ? ExchangeChannels(op, w, group) : w, group);
    });
    y = op.Add("_ConvTranspose", {CastPart(op, x, bias.dtype()), filter, bias},
               std::move(arguments));
  }
  return {FromImages(op, CastPart(op, y, x.dtype()))};
}

Schema Convolution(std::string type, std::string doc, std::string filter) {
  return WithWindowArgs(Schema(std::move(type)))
      .Doc(std::move(doc))
      .Input("X", kFloatTypes, "[N, C, spatial...], with one to three spatial dimensions.")
      .Input("W", kFloatTypes, std::move(filter) + " In NHWC its second dimension comes last.")
      .OptionalInput("B", kFloatTypes, "One element for each of the O output channels.")
      .Output("Y")
      .Arg("group", 1, "The channels are split into this many independent groups.")
      .IgnoredArgs({"algo", "convolution_transform_strategy", "no_gradient_to_input"});
}

}  // namespace

DOPPIO_OPERATORS(conv, registry) {
  const std::string filter = "[O, C / group, kernels...].";
  const auto plain = [](Composer& op) { return Parts{Convolve(op)}; };
  registry.Add(Convolution("Conv",
                           "Slides each filter over the zero-padded input, sums the products and "
                           "adds the bias. The kernel's size defaults to the filter's.",
                           filter)
                   .Composite(plain));
  for (const char* type : {"Conv1D", "Conv2D", "Conv3D"})
    registry.Add(Convolution(type, "Another name for Conv.", filter).Composite(plain));
  registry.Add(Convolution("ConvRelu", "Conv, then Relu.", filter).Composite([](Composer& op) {
    return Parts{op.Add("Relu", {Convolve(op)})};
  }));
  registry.Add(
      Convolution("ConvTranspose",
                  "The transpose of Conv: each input element adds a scaled filter to the output, "
                  "`stride` apart. The pads crop the output.",
                  "[C, O / group, kernels...].")
          .OptionalArg("adjs", {ArgumentKind::kInts}, "Extra outputs at each dimension's end.")
          .OptionalArg("adj", {ArgumentKind::kInt}, "One value for all of `adjs`.")
          .OptionalArg("adj_h", {ArgumentKind::kInt}, "One of `adjs`, in 2-D.")
          .OptionalArg("adj_w", {ArgumentKind::kInt}, "One of `adjs`, in 2-D.")
          .Composite(ConvolveTransposed));
}

}  // namespace doppio
