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

#include "doppio/operators/quantized/integer_layers.h"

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

// As float32 or int32.
std::optional<Part> Bias(Composer& op, int64_t channels) {
  if (op.num_inputs() < 3) return {};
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

// The parameters that these tensors carry become operands.
IntegerLayer LayerOf(Composer& op, const Part& x, const Part& w, bool relu) {
  const Quantization& filter = w.spec.quantization;
  const Quantization output = OutputQuantization(op, kQUInt8, {});
  const int64_t channels = w.shape()[0];
  Floats scales;
  std::vector<int32_t> zero_points;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t slice = filter.axis < 0 ? 0 : channel;
    scales.push_back(std::min(x.spec.quantization.scales[0] * filter.scales[slice],
                              std::numeric_limits<float>::max()));
    zero_points.push_back(filter.zero_points[slice]);
  }
  const auto given = [&](const Tensor& tensor) {
    return op.Derive([&] { return ConstantPart(op, tensor); });
  };
  return {.x = x,
          .x_zero = given(Tensor::From({}, x.spec.quantization.zero_points)),
          .w = op.View(w, {StorageOf(w.dtype()), w.shape()}, w.strides, 0),
          .w_zeros = given(Tensor::From({channels}, zero_points)),
          .scales = given(Tensor::From({channels}, scales)),
          .bias = Bias(op, channels),
          .y_scale = given(Tensor::From({}, output.scales)),
          .y_zero = given(Tensor::From<uint8_t>({}, {static_cast<uint8_t>(output.zero_points[0])})),
          .relu = relu,
          .largest_product = channels == 0 ? 1 : Reach(x.spec) * Reach(w.spec)};
}

Part Conv(Composer& op, bool relu) {
  const Part x = AsImages(op, Activations(op));
  const Part w = AsImages(op, Filter(op));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const int64_t group = ParseConvGroup(op, x.shape(), w.shape());
  return FromImages(op, ConvolveIntegers(op, LayerOf(op, x, w, relu), window, group));
}

Part FC(Composer& op, bool relu) {
  const Part x = Activations(op);
  const Part w = Filter(op);
  const auto split = x.shape().begin() + CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
  const int64_t inner = NumElements({split, x.shape().end()});
  Require(w.rank() >= 2 && NumElements({w.shape().begin() + 1, w.shape().end()}) == inner,
          "each row of X has ", inner, " elements, so W must be [O,", inner, "]; check `axis`");
  Shape shape(x.shape().begin(), split);
  shape.push_back(inner);
  const Part matrix = op.Derive([&] { return op.Reshape(w, {w.shape()[0], inner}); });
  return MultiplyIntegers(op, LayerOf(op, op.Reshape(x, shape), matrix, relu));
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
  return ConvolveIntegers(op, LayerOf(op, x, ones, relu), window, std::max<int64_t>(shape[0], 1));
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
