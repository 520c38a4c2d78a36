// Caffe2's 8-bit convolution, FC and pooling.

#include <algorithm>
#include <limits>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/window.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

using enum DType;

Part Activations(Composer& op) {
  Part x = op.input_part(0);
  Require(x.spec.quantization.axis < 0,
          "X has a scale for each slice, and must have one; Dequantize and Quantize it");
  return x;
}

Part Filter(Composer& op) {
  Part w = op.input_part(1);
  Require(w.spec.quantization.axis <= 0, "W has its scales along dimension ",
          w.spec.quantization.axis, ", and must have one, or one for each slice of dimension 0");
  return w;
}

// As float32 or int32: the operator's third input, or zeros.
Part Bias(Composer& op, int64_t channels) {
  if (op.num_inputs() < 3) {
    return op.Derive([&] { return Zeros(op, {kInt32, {channels}}); });
  }
  const Part bias = op.input_part(2);
  Require(bias.spec.size() == channels, "the bias has the shape ", bias.shape(),
          ", and needs one element for each of the ", channels, " output channels");
  Require(std::ranges::all_of(bias.spec.quantization.zero_points, [](int z) { return z == 0; }),
          "the bias must have the zero point 0");
  const Part stored = op.View(bias, {StorageOf(bias.dtype()), bias.shape()}, bias.strides, 0);
  return op.Derive([&] { return op.Reshape(stored, {channels}); });
}

// How far a stored byte can be from its zero point.
int64_t Reach(const TensorSpec& spec) {
  const auto [low, high] = IntegerRange(spec.dtype);
  const auto [least, most] = std::ranges::minmax(spec.quantization.zero_points);
  return std::max(high - least, most - low);
}

// float64 holds exactly the sums that could pass int32.
Part ConvolveInFloat64(Composer& op, const Part& x, const Part& w, const Window& window,
                       int64_t group, const Floats& scales, bool relu) {
  const auto centered = [&](const Part& part) {
    Quantization unit = part.spec.quantization;
    std::ranges::fill(unit.scales, 1);
    return op.Compute({part}, [&](const Exprs& in) {
      return Cast(Dequantize(WithQuantization(StoredIntegers(in[0]), unit)), kFloat64);
    });
  };
  Arguments arguments = window.ToArguments();
  arguments.insert({{"group", group}, {"order", "NHWC"}});
  const Part sums =
      op.Add("Conv", {centered(x), op.Derive([&] { return centered(w); })}, arguments);
  return op.Compute({sums, Bias(op, w.shape()[0])}, [&](const Exprs& in) {
    const Expr scale = Constant(Tensor::From({std::ssize(scales)}, scales));
    const Expr y = in[1].dtype() == kFloat32
                       ? Cast(in[0], kFloat32) * scale + in[1]
                       : Cast(in[0] + Cast(in[1], kFloat64), kFloat32) * scale;
    return Quantize(relu ? Max(y, 0) : y, kQUInt8, OutputQuantization(op, kQUInt8, {}));
  });
}

// x is [N, spatial..., C] and w is [O, kernels..., C / group].
Part Convolve(Composer& op, const Part& x, const Part& w, const Window& window, int64_t group,
              bool relu) {
  const Quantization& filter = w.spec.quantization;
  Floats scales;
  Ints zero_points;
  for (int64_t channel = 0; channel < w.shape()[0]; ++channel) {
    const int64_t slice = filter.axis < 0 ? 0 : channel;
    scales.push_back(std::min(x.spec.quantization.scales[0] * filter.scales[slice],
                              std::numeric_limits<float>::max()));
    zero_points.push_back(filter.zero_points[slice] - SignedShift(w.dtype()));
  }
  if (w.spec.size() > 0 && SizeFrom(w.shape(), 1) > INT32_MAX / (Reach(x.spec) * Reach(w.spec)))
    return ConvolveInFloat64(op, x, w, window, group, scales, relu);
  Arguments arguments = {
      {"filter_shape", w.shape()}, {"group", group}, {"dilations", window.dilations}};
  const Part packed = op.Derive([&] { return op.Add("_PackInt8Filter", {w}, arguments); });
  arguments.merge(window.ToArguments());
  arguments.insert({{"scales", std::move(scales)},
                    {"zero_points", std::move(zero_points)},
                    {"relu", relu},
                    {"Y_scale", op.argument("Y_scale")},
                    {"Y_zero_point", op.argument("Y_zero_point")}});
  return op.Add("_Int8Conv", {x, packed, Bias(op, w.shape()[0])}, std::move(arguments));
}

Part Conv(Composer& op, bool relu) {
  const Part x = AsImages(op, Activations(op));
  const Part w = AsImages(op, Filter(op));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const int64_t group = ParseConvGroup(op, x.shape(), w.shape());
  return FromImages(op, Convolve(op, x, w, window, group, relu));
}

Part FC(Composer& op, bool relu) {
  const Part x = Activations(op);
  const Part w = Filter(op);
  const auto split = x.shape().begin() + CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
  const int64_t inner = NumElements({split, x.shape().end()});
  Require(w.rank() >= 2 && NumElements({w.shape().begin() + 1, w.shape().end()}) == inner,
          "each row of X has ", inner, " elements, so W must be [O,", inner, "]; check `axis`");
  Shape shape(x.shape().begin(), split);
  const Part y = Convolve(op, op.Reshape(x, {1, NumElements(shape), inner}),
                          op.Derive([&] { return op.Reshape(w, {w.shape()[0], 1, inner}); }),
                          {{1}, {1}, {1}, {0, 0}}, 1, relu);
  shape.push_back(w.shape()[0]);
  return op.Reshape(y, shape);
}

Part MaxPool(Composer& op, bool relu) {
  const Part x = AsImages(op, Activations(op));
  const Part y = op.Add("_Int8MaxPool", {x}, ParsePoolWindow(op, x.shape()).ToArguments());
  return FromImages(op, Requantized(op, relu ? op.Add("QuantizedRelu", {y}) : y));
}

Part Finish(Composer& op, const Part& real, bool relu) {
  return op.Compute({real}, [&](const Exprs& in) {
    return Quantize(relu ? Max(in[0], 0) : in[0], kQUInt8, OutputQuantization(op, kQUInt8, {}));
  });
}

// A depthwise convolution with a filter of ones.
Part MeanOfWindows(Composer& op, const Part& x, const Window& window, bool relu) {
  Shape shape = window.kernels;
  shape.insert(shape.begin(), x.shape().back());
  shape.push_back(1);
  const Quantization share = {{1 / static_cast<float>(window.taps())}, {0}};
  const Part ones = op.Derive([&] {
    return op.Compute({}, [&](const Exprs&) {
      return WithQuantization(BroadcastTo(Cast(1, kInt8), shape), share);
    });
  });
  return Convolve(op, x, ones, window, std::max<int64_t>(shape[0], 1), relu);
}

Part AveragePool(Composer& op, bool relu) {
  const Part x = AsImages(op, Activations(op));
  const Window window = ParsePoolWindow(op, x.shape());
  const bool is_padded = std::ranges::max(window.pads) > 0;
  const bool is_whole =
      !is_padded && std::equal(window.kernels.begin(), window.kernels.end(), x.shape().begin() + 1);
  if (!is_whole && (!is_padded || op.arg<bool>("count_include_pad")))
    return FromImages(op, MeanOfWindows(op, x, window, relu));
  Arguments arguments = window.ToArguments();
  arguments["order"] = std::string("NHWC");
  const Part mean = op.Add("AveragePool", {op.Add("Dequantize", {x})}, std::move(arguments));
  return FromImages(op, Finish(op, mean, relu));
}

Schema Layer(const std::string& type, std::string filter) {
  return WithOutputQuantization(Schema(type))
      .Input("X", {kQUInt8})
      .Input("W", {kQUInt8, kQInt8}, std::move(filter) + " It may have a scale for each of O.")
      .OptionalInput("B", {kQInt32, kInt32, kFloat32},
                     "[O]. Integers are added to the sums, so their scale is X's times W's.")
      .Output("Y");
}

Schema Pooling(const std::string& type) {
  return WithWindowArgs(Schema(type))
      .Input("X", {kQUInt8})
      .Output("Y")
      .Arg("global_pooling", 0, "Whether the window is the whole image.");
}

}  // namespace

DOPPIO_OPERATORS(int8_layers, registry) {
  for (const bool relu : {false, true}) {
    const std::string suffix = relu ? "Relu" : "";
    const auto add = [&](Schema schema, const std::string& doc, Part (*compose)(Composer&, bool)) {
      registry.Add(schema.Doc(relu ? doc + " Results below zero are raised to it." : doc)
                       .Composite([=](Composer& op) { return Parts{compose(op, relu)}; })
                       .CpuOnly());
    };
    add(WithWindowArgs(Layer("Int8Conv" + suffix, "As Conv's."))
            .Arg("group", 1, "The channels are split into this many independent groups.")
            .IgnoredArgs({"algo", "convolution_transform_strategy", "no_gradient_to_input"}),
        "Conv, with exact sums.", Conv);
    add(Layer("Int8FC" + suffix, "[O, K].")
            .Arg("axis", 1, "X's dimensions from this one on are flattened to K."),
        "FC, with exact sums.", FC);
    add(WithOptionalQuantization(Pooling("Int8MaxPool" + suffix)), "MaxPool, on bytes.", MaxPool);
    add(WithOutputQuantization(Pooling("Int8AveragePool" + suffix))
            .Arg("count_include_pad", 1, "Whether padding counts, as zeros."),
        "AveragePool, on bytes.", AveragePool);
  }
}

}  // namespace doppio
