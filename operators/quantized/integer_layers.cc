#include "doppio/operators/quantized/integer_layers.h"

#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/builtin.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

using enum DType;

constexpr DTypeSet kByteTypes = {kUInt8, kInt8};

Expr PlainIntegers(const Expr& x) {
  return kQuantizedTypes.contains(x.dtype()) ? StoredIntegers(x) : x;
}

// Bytes of the other kind are moved by 128, which their zero points then must be too.
Part AsBytes(Composer& op, const Part& part, DType kind) {
  if (StorageOf(part.dtype()) == kind) return part;
  const Part bits = op.View(part, {kind, part.shape()}, part.strides, 0);
  return op.Compute({bits}, [&](const Exprs& in) { return in[0] ^ (kind == kUInt8 ? 128 : -128); });
}

Part ZeroPointFor(Composer& op, const Part& zero, DType from, DType kind) {
  const int shift = StorageOf(from) == kind ? 0 : kind == kUInt8 ? 128 : -128;
  return op.Derive([&] {
    return op.Compute({zero}, [&](const Exprs& in) { return Cast(in[0], kInt32) + shift; });
  });
}

// Less its zero point, in a dtype in which sums of products are exact.
Part Centered(Composer& op, const Part& part, const Part& zero, DType exact) {
  return op.Compute({part, zero}, [&](const Exprs& in) {
    return Cast(PlainIntegers(in[0]), exact) - Cast(in[1], exact);
  });
}

// What the kernel does with its sums. The layer's other parts broadcast against them.
Part FinishSums(Composer& op, Part y, const IntegerLayer& layer) {
  const bool has_real_bias = layer.bias && layer.bias->dtype() == kFloat32;
  if (layer.bias && !has_real_bias) y = op.Add("Add", {y, CastPart(op, *layer.bias, y.dtype())});
  if (!layer.scales) return CastPart(op, CastPart(op, y, kInt64), kInt32);
  y = op.Add("Mul", {CastPart(op, y, kFloat32), *layer.scales});
  if (has_real_bias) y = op.Add("Add", {y, *layer.bias});
  if (layer.relu) y = op.Add("Relu", {y});
  if (!layer.y_scale || !layer.y_zero) return y;
  if (layer.x.dtype() == kQUInt8)
    return op.Compute({y}, [&](const Exprs& in) {
      return Quantize(in[0], kQUInt8, OutputQuantization(op, kQUInt8, {}));
    });
  return op.Add("QuantizeLinear", {y, *layer.y_scale, *layer.y_zero});
}

// For sums that could pass int32, and for no sums at all.
Part ConvolveInFloat64(Composer& op, const IntegerLayer& layer, const Window& window,
                       int64_t group) {
  Shape column(layer.w.rank(), 1);
  column[0] = layer.w.shape()[0];
  const Part w =
      op.Derive([&] { return Centered(op, layer.w, op.Reshape(layer.w_zeros, column), kFloat64); });
  Arguments arguments = window.ToArguments();
  arguments.insert({{"group", group}, {"order", "NHWC"}});
  return FinishSums(
      op, op.Add("Conv", {Centered(op, layer.x, layer.x_zero, kFloat64), w}, arguments), layer);
}

std::vector<TensorSpec> IntegerConvShapes(const OpContext& op) {
  TensorSpec y = {DTypeArg(op, "result", kAllTypes),
                  Window::Of(op).OutputShape(op.input(kBytes).shape, op.input(kSumBias).size())};
  if (y.dtype == kQUInt8) y.quantization = OutputQuantization(op, kQUInt8, {});
  return {y};
}

// The inputs of QuantizedConv and QuantizedMatMul.
enum QuantizedInput : uint8_t {
  kXBytes,
  kXScale,
  kXZero,
  kWBytes,
  kWScale,
  kWZero,
  kLayerBias,
  kYScale,
  kYZero
};

Part ZeroPointInput(Composer& op, int index, int integers) {
  const DType dtype = op.input(integers).dtype;
  if (!IsGiven(op, index)) return op.Derive([&] { return Zeros(op, {dtype, {}}); });
  Require(op.input(index).dtype == dtype, "input ", index, " is ", op.input(index).dtype,
          ", and must be ", dtype, " as its integers are");
  return op.input_part(index);
}

// A part that has one element, or one for each of `count` slices.
Part OneForEach(Composer& op, const Part& part, int64_t count) {
  Require(part.spec.size() == 1 || part.spec.size() == count, "a scale, a zero point or a bias is ",
          part.spec, ", and must have ",
          count == 1 ? "one element" : StrCat("one element or ", count));
  return op.Expand(op.Reshape(part, {part.spec.size()}), {count});
}

// `for_x` and `for_w` line the parameters of each up with the result.
IntegerLayer LayerOfInputs(Composer& op, const Part& x, const Part& w,
                           const std::function<Part(const Part&)>& for_x,
                           const std::function<Part(const Part&)>& for_w) {
  Require(IsGiven(op, kXScale) == IsGiven(op, kWScale) &&
              (IsGiven(op, kXScale) || !IsGiven(op, kYScale)),
          "give the scales of both X and W, or no scale at all");
  IntegerLayer layer = {x, for_x(ZeroPointInput(op, kXZero, kXBytes)), w,
                        for_w(ZeroPointInput(op, kWZero, kWBytes))};
  const auto real = [&](int index) { return CastPart(op, op.input_part(index), kFloat32); };
  if (IsGiven(op, kXScale))
    layer.scales =
        op.Derive([&] { return op.Add("Mul", {for_x(real(kXScale)), for_w(real(kWScale))}); });
  if (IsGiven(op, kLayerBias)) {
    Require(op.input(kLayerBias).dtype == kInt32 ||
                (layer.scales && op.input(kLayerBias).dtype == kFloat32),
            "B must be int32 or, with scales, float32");
    layer.bias = for_w(op.input_part(kLayerBias));
  }
  if (IsGiven(op, kYScale)) {
    layer.y_scale = op.Derive([&] { return for_x(real(kYScale)); });
    layer.y_zero = IsGiven(op, kYZero) ? for_x(op.input_part(kYZero))
                                       : op.Derive([&] { return Zeros(op, {kUInt8, {}}); });
    Require(kByteTypes.contains(layer.y_zero->dtype()), "Y's zero point must be uint8 or int8");
  }
  return layer;
}

// With one pair for X and Y, and one for each output channel of W.
IntegerLayer LayerByChannel(Composer& op, const Part& x, const Part& w) {
  return LayerOfInputs(
      op, x, w, [&](const Part& part) { return op.Reshape(OneForEach(op, part, 1), {}); },
      [&](const Part& part) { return OneForEach(op, part, w.shape()[0]); });
}

Parts QuantizedConv(Composer& op) {
  const Part x = AsImages(op, op.input_part(kXBytes));
  const Part w = AsImages(op, op.input_part(kWBytes));
  const Window window = ParseConvWindow(op, x.shape(), w.shape());
  const int64_t group = ParseConvGroup(op, x.shape(), w.shape());
  return {FromImages(op, ConvolveIntegers(op, LayerByChannel(op, x, w), window, group))};
}

Parts QuantizedMatMul(Composer& op) {
  const Part x = op.input_part(kXBytes);
  const Part given = op.input_part(kWBytes);
  Require(x.rank() > 0 && given.rank() > 0, "a scalar is not a matrix");
  const Part w = op.arg<bool>("trans_b") ? Moved(op, given, -2, -1) : given;
  const auto is_single = [&](int index) {
    return !IsGiven(op, index) || op.input(index).size() == 1;
  };
  if (w.rank() == 2 && is_single(kXScale) && is_single(kXZero) && is_single(kYScale))
    return {MultiplyIntegers(op, LayerByChannel(op, x, Moved(op, w, 0, 1)))};

  // Batches of matrices, and rows with parameters of their own.
  const auto by_row = [&](const Part& part) {
    return part.spec.size() == 1 ? op.Reshape(part, {})
           : part.rank() == 1    ? op.Reshape(part, {part.spec.size(), 1})
                                 : part;
  };
  const IntegerLayer layer = LayerOfInputs(op, x, w, by_row, [&](const Part& part) {
    return part.spec.size() == 1 ? op.Reshape(part, {}) : part;
  });
  const bool fits =
      x.shape().back() * layer.largest_product <= (1 << 24) && op.precision() == Precision::kFp32;
  const DType exact = fits ? kFloat32 : kFloat64;
  const Part sums = op.Add(
      "BatchMatMul", {Centered(op, x, layer.x_zero, exact), Centered(op, w, layer.w_zeros, exact)},
      {{"scalar_dot", true}});
  return {FinishSums(op, layer.bias ? CastPart(op, sums, kFloat64) : sums, layer)};
}

Schema OnBytes(std::string type, const std::string& what, std::string x, std::string w) {
  constexpr DTypeSet kOrNone = {kInt64};
  return Schema(std::move(type))
      .Doc(what +
           " of 8-bit integers less their zero points, with exact sums. Y is those as int32; with "
           "the scales of X and W, as float32; "
           "and with a scale of its own, quantized. An empty int64 vector stands for an input that "
           "is left out.")
      .Input("X", kByteTypes, std::move(x))
      .Input("X_scale", kFloatTypes | kOrNone)
      .Input("X_zero_point", kByteTypes | kOrNone)
      .Input("W", kByteTypes, std::move(w))
      .OptionalInput("W_scale", kFloatTypes | kOrNone,
                     "One element, or one for each output channel.")
      .OptionalInput("W_zero_point", kByteTypes | kOrNone, "Likewise.")
      .OptionalInput("B", DTypeSet{kInt32, kFloat32} | kOrNone,
                     "Integers are added to the sums, and floats after the scales.")
      .OptionalInput("Y_scale", kFloatTypes | kOrNone)
      .OptionalInput("Y_zero_point", kByteTypes | kOrNone, "It gives Y its dtype; uint8 if absent.")
      .Output("Y");
}

}  // namespace

Part ConvolveIntegers(Composer& op, const IntegerLayer& layer, const Window& window,
                      int64_t group) {
  const bool may_overflow =
      layer.scales && SizeFrom(layer.w.shape(), 1) > INT32_MAX / layer.largest_product;
  if (may_overflow || layer.x.spec.size() == 0 || layer.w.spec.size() == 0)
    return ConvolveInFloat64(op, layer, window, group);

  Arguments arguments = {
      {"filter_shape", layer.w.shape()}, {"group", group}, {"dilations", window.dilations}};
  const auto dense = [&](const std::optional<Part>& part, const TensorSpec& spec) {
    return op.Derive([&] { return op.Contiguous(part ? *part : Zeros(op, spec)); });
  };
  const Shape channels = {layer.w.shape()[0]};
  const Part w_zeros = dense(ZeroPointFor(op, layer.w_zeros, layer.w.dtype(), kInt8), {});
  const Part filter = op.Derive([&] {
    const Part w = AsBytes(op, layer.w, kInt8);
    return op.device().is_cpu()
               ? op.Add("_PackInt8Filter",
                        {op.Reshape(w, {channels[0], SizeFrom(w.shape(), 1)}), w_zeros}, arguments)
               : op.Contiguous(w);
  });
  const DType bytes = layer.x.dtype() == kQUInt8 ? kQUInt8 : kUInt8;
  arguments.merge(window.ToArguments());
  arguments.insert({{"relu", layer.relu},
                    {"result", std::string(Name(layer.y_zero   ? bytes
                                                : layer.scales ? kFloat32
                                                               : kInt32))}});
  if (bytes == kQUInt8)
    arguments.insert(
        {{"Y_scale", op.argument("Y_scale")}, {"Y_zero_point", op.argument("Y_zero_point")}});
  const Part x_zero = ZeroPointFor(op, layer.x_zero, layer.x.dtype(), kUInt8);
  const Part y = op.Add(
      "_IntegerConv",
      {AsBytes(op, layer.x, kUInt8), filter, x_zero, w_zeros,
       dense(layer.scales, {kFloat32, channels}), dense(layer.bias, {kInt32, channels}),
       dense(layer.y_scale, {kFloat32, {}}),
       layer.y_zero ? ZeroPointFor(op, *layer.y_zero, layer.y_zero->dtype(), kUInt8) : x_zero},
      std::move(arguments));
  return layer.y_zero && layer.y_zero->dtype() == kInt8 ? AsBytes(op, y, kInt8) : y;
}

Part MultiplyIntegers(Composer& op, IntegerLayer layer) {
  Shape shape = layer.x.shape();
  const int64_t inner = shape.back();
  Require(inner == layer.w.shape()[1], "the inner sizes of the product, ", inner, " and ",
          layer.w.shape()[1], ", differ");
  shape.back() = layer.w.shape()[0];
  layer.x = op.Reshape(layer.x, {1, SizeBefore(shape, layer.x.rank() - 1), inner});
  layer.w = op.Derive([&] { return op.Reshape(layer.w, {shape.back(), 1, inner}); });
  if (layer.x.shape()[1] == 0) layer.x = op.Reshape(layer.x, {0, 1, inner});
  return op.Reshape(ConvolveIntegers(op, layer, {{1}, {1}, {1}, {0, 0}}, 1), shape);
}

DOPPIO_OPERATORS(integer_layers, registry) {
  registry.Add(WithWindowArgs(OnBytes("QuantizedConv", "A convolution", "As Conv's.", "As Conv's."))
                   .Arg("group", 1, "The channels are split into this many independent groups.")
                   .Composite(QuantizedConv));
  registry.Add(OnBytes("QuantizedMatMul", "A product, as in BatchMatMul,",
                       "[..., M, K]. Each row may have parameters of its own.", "[..., K, N]")
                   .Arg("trans_b", 0, "Whether W is transposed first.")
                   .Composite(QuantizedMatMul));
  Schema kernel = WithOutputQuantization(WithCanonicalWindowArgs(Schema("_IntegerConv")));
  kernel.Doc("As integer_layers.h says.").Input("X", {kUInt8, kQUInt8}).Output("Y");
  for (const char* name : {"W", "x_zero", "w_zeros", "scales", "B", "y_scale"}) kernel.Input(name);
  registry.Add(WithEpilogue(kernel.OptionalInput("y_zero"))
                   .RequiredArg("filter_shape", {ArgumentKind::kInts}, "[O, kernels..., C / group]")
                   .RequiredArg("result", {ArgumentKind::kString}, "Y's dtype.")
                   .Arg("group", 1, "As in Conv.")
                   .Arg("relu", 0, "Whether results below zero are raised to it.")
                   .Layouts([](const LayoutQuery& query) {
                     if (!query.is_output) return query.index >= kIntegerConvInputs;
                     return query.device == DeviceType::kCpu &&
                            RowPitch(query.spec.shape, query.strides).has_value();
                   })
                   .Shapes(IntegerConvShapes));
}

}  // namespace doppio
