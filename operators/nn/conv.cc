#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "doppio/core/backward.h"
#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/nn/conv_parts.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

// The checked arguments and first two inputs of a convolution or of its gradient.
struct Layer {
  Part x;
  Part w;
  Convolver convolver;
  Shape y;
};

Layer ParseConv(Composer& op) {
  RequireOneInputDType(op);
  const Part x = AsImages(op, op.input_part(0));
  const Part w = AsImages(op, op.input_part(1));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const int64_t group = ParseConvGroup(op, x.shape(), w.shape());
  return {x, w, {op, window, group}, window.OutputShape(x.shape(), w.shape()[0])};
}

Layer ParseTransposed(Composer& op) {
  RequireOneInputDType(op);
  const Part x = AsImages(op, op.input_part(0));
  const Part w = AsImages(op, op.input_part(1));
  Require(w.rank() == x.rank() && w.shape()[0] == x.shape().back(), "the input has ",
          x.shape().back(), " channels and ", x.rank(), " dimensions, but the filter has ",
          w.shape()[0], " and ", w.rank(), "; check `order`");
  const Window window = ParseTransposedWindow(op, w.shape());
  const Ints adjs = ParsePerDimension(op, "adj", window.rank(), 0);
  const int64_t group = ParseGroup(op, w.shape()[0]);
  const Shape y = window.TransposedShape(x.shape(), adjs, w.shape().back() * group);
  Require(*std::min_element(y.begin() + 1, y.end() - 1) > 0, "the pads ", window.pads,
          " leave no output");
  return {x, w, {op, window, group}, y};
}

Parts Convolve(Composer& op) {
  const auto [x, w, convolver, y] = ParseConv(op);
  return {FromImages(op, convolver.Forward(x, w, PrepareBias(op, 2, y.back())))};
}

Parts ConvolveTransposed(Composer& op) {
  const auto [x, w, convolver, y] = ParseTransposed(op);
  return {FromImages(op, convolver.Transposed(x, w, PrepareBias(op, 2, y.back()), y))};
}

// dW, then dB unless there is no bias, then dX if the net names it. `dx` is given a bias of zeros.
Parts InCaffe2Order(Composer& op, const Part& dw, const Part& dy,
                    const std::function<Part(const Part&)>& dx) {
  Parts gradients = {FromImages(op, dw)};
  if (!op.arg<bool>("no_bias")) {
    const Ints pixels = AxisRange(0, dy.rank() - 1);
    gradients.push_back(op.Compute({dy}, [&](const Exprs& in) {
      return Reshape(ReduceSum(in[0], pixels), {dy.shape().back()});
    }));
  }
  if (op.num_outputs() > std::ssize(gradients)) {
    const int64_t channels = op.input(0).shape[ChannelAxis(op)];
    gradients.push_back(FromImages(op, dx(PrepareBias(op, op.num_inputs(), channels))));
  }
  Require(op.num_outputs() <= std::ssize(gradients), "with `no_bias` its outputs are dW and dX");
  return gradients;
}

Parts ConvGradient(Composer& op) {
  const Layer layer = ParseConv(op);
  const Part dy = AsOutputImages(op, 2, layer.y);
  return InCaffe2Order(op, layer.convolver.FilterGradient(layer.x, dy), dy, [&](const Part& zeros) {
    return layer.convolver.Transposed(dy, layer.w, zeros, layer.x.shape());
  });
}

Parts TransposedGradient(Composer& op) {
  Layer layer = ParseTransposed(op);
  const Part whole = AsOutputImages(op, 2, layer.y);
  // No input reaches what `adjs` adds beyond the crop, and it would give the window more positions.
  Part dy = whole;
  Window& window = layer.convolver.window;
  const Ints adjs = ParsePerDimension(op, "adj", window.rank(), 0);
  for (int d = 0; d < window.rank(); ++d) {
    if (adjs[d] < window.strides[d]) continue;
    const int64_t excess = std::max<int64_t>(adjs[d] - window.pad_after(d), 0);
    const int64_t kept = std::max<int64_t>(layer.y[d + 1] - excess, 0);
    window.pads[window.rank() + d] += excess - adjs[d];
    dy = op.Slice(dy, d + 1, 0, kept);
  }
  return InCaffe2Order(op, layer.convolver.FilterGradient(dy, layer.x), whole,
                       [&](const Part& zeros) {
                         if (dy.spec.size() == 0) return Zeros(op, layer.x.spec);
                         return layer.convolver.Forward(dy, layer.w, zeros);
                       });
}

void AddGradient(Backward& b, const std::string& type, const std::string& dy) {
  Arguments arguments = b.forward().arguments;
  Strings outputs = {b.input_gradient(1)};
  if (b.num_inputs() > 2) {
    outputs.push_back(b.input_gradient(2));
  } else {
    arguments["no_bias"] = true;
  }
  if (b.wants(0) && !b.arg<bool>("no_gradient_to_input")) outputs.push_back(b.input_gradient(0));
  b.Add(type, {b.input(0), b.input(1), dy}, std::move(outputs), std::move(arguments));
}

void OwnGradient(Backward& b) {
  AddGradient(b, b.forward().type + "Gradient", b.output_gradient(0));
}

void ConvReluGradient(Backward& b) {
  const std::string dy = b.Temporary();
  b.Add("ReluGradient", {b.output(0), b.output_gradient(0)}, {dy}, {});
  AddGradient(b, "ConvGradient", dy);
}

Schema Convolution(const std::string& type, std::string doc) {
  Schema schema = WithWindowArgs(Schema(type));
  const bool is_transposed = type.starts_with("ConvTranspose");
  if (is_transposed) {
    schema.OptionalArg("adjs", {ArgumentKind::kInts}, "Extra outputs at each dimension's end.")
        .OptionalArg("adj", {ArgumentKind::kInt}, "One value for all of `adjs`.")
        .OptionalArg("adj_h", {ArgumentKind::kInt}, "One of `adjs`, in 2-D.")
        .OptionalArg("adj_w", {ArgumentKind::kInt}, "One of `adjs`, in 2-D.");
  }
  return schema.Doc(std::move(doc))
      .Input("X", kFloatTypes, "[N, C, spatial...], with one to three spatial dimensions.")
      .Input("W", kFloatTypes,
             StrCat(is_transposed ? "[C, O" : "[O, C",
                    " / group, kernels...]. In NHWC its second dimension comes last."))
      .Arg("group", 1, "The channels are split into this many independent groups.")
      .IgnoredArgs({"algo", "convolution_transform_strategy"});
}

Schema ForwardSchema(const std::string& type, std::string doc) {
  return Convolution(type, std::move(doc))
      .OptionalInput("B", kFloatTypes, "One element for each of the O output channels.")
      .Output("Y")
      .Arg("no_gradient_to_input", 0, "Whether gradients stop at X.")
      .IgnoredArgs({"no_bias"})
      .Gradient(OwnGradient);
}

Schema BackwardSchema(const std::string& type) {
  return Convolution(type + "Gradient", "The gradients of " + type + ".")
      .Input("dY", kFloatTypes)
      .Output("dW")
      .OptionalOutput("dB", "With `no_bias`, dX stands here.")
      .OptionalOutput("dX")
      .Arg("no_bias", 0, "Whether the layer has no bias.")
      .IgnoredArgs({"no_gradient_to_input"});
}

}  // namespace

DOPPIO_OPERATORS(conv, registry) {
  registry.Add(ForwardSchema("Conv",
                             "Slides each filter over the zero-padded input, sums the products and "
                             "adds the bias. The kernel's size defaults to the filter's.")
                   .Composite(Convolve));
  registry.Add(BackwardSchema("Conv").Composite(ConvGradient));
  for (const char* type : {"Conv1D", "Conv2D", "Conv3D"}) {
    registry.Add(ForwardSchema(type, "Another name for Conv.").Composite(Convolve));
    registry.Add(BackwardSchema(type).Composite(ConvGradient));
  }
  registry.Add(ForwardSchema("ConvRelu", "Conv, then Relu.")
                   .Composite([](Composer& op) { return Parts{op.Add("Relu", Convolve(op))}; })
                   .Gradient(ConvReluGradient));
  registry.Add(ForwardSchema("ConvTranspose",
                             "The transpose of Conv: each input element adds a scaled filter to "
                             "the output, `stride` apart. The pads crop the output.")
                   .Composite(ConvolveTransposed));
  registry.Add(BackwardSchema("ConvTranspose").Composite(TransposedGradient));
}

}  // namespace doppio
