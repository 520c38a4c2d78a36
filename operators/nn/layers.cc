#include "doppio/operators/nn/layers.h"

#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/matrices.h"
#include "doppio/operators/nn/window.h"

namespace doppio {
namespace {

using Specs = std::vector<TensorSpec>;

enum LayerInput : uint8_t { kData, kFilter, kBias, kResidual };

bool IsPitchedActivation(const LayoutQuery& query) {
  if (!query.is_output && query.index > kResidual) return true;
  return (query.is_output || query.index == kData || query.index == kResidual) &&
         RowPitch(query.spec.shape, query.strides).has_value();
}

bool IsMatrixOperand(const LayoutQuery& query) {
  return !query.is_output &&
         (query.device == DeviceType::kCpu || cuda::MatricesOf(query.spec.shape, query.strides));
}

bool IsOnlyAShape(const LayoutQuery& query) {
  return !query.is_output && query.index == kData && query.strides == Strides(query.spec.rank(), 0);
}

Schema LayerSchema(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kFloatTypes)
      .Input("W", kFloatTypes)
      .Input("B", kFloatTypes)
      .Output("Y")
      .Arg("zero_bias", 0, "Set by the runtime if B is all zeros, and so need not be added.")
      .Layouts(IsPitchedActivation);
}

Schema WithResidualAndClamp(Schema schema) {
  return WithEpilogue(schema.OptionalInput("R", kFloatTypes))
      .Arg("relu", 0, "Whether to clamp the result.")
      .Arg("ceiling", std::numeric_limits<float>::infinity(), "The clamp's upper bound.")
      .InPlace(kResidual, 0)
      .LinearLayer();
}

Schema WithGroupedWindow(Schema schema) {
  return WithCanonicalWindowArgs(std::move(schema)).Arg("group", 1, "As in Conv.");
}

Specs ConvShapes(const OpContext& op) {
  const TensorSpec& x = op.input(kData);
  return {{x.dtype, Window::Of(op).OutputShape(x.shape, op.input(kBias).size())}};
}

Specs FCShapes(const OpContext& op) {
  TensorSpec y = op.input(kData);
  y.shape.back() = op.input(kBias).size();
  return {y};
}

Specs ConvTransposeShapes(const OpContext& op) {
  const TensorSpec& x = op.input(kData);
  return {{x.dtype,
           Window::Of(op).TransposedShape(x.shape, op.arg<Ints>("adjs"), op.input(kBias).size())}};
}

Specs MatMulShapes(const OpContext& op) {
  TensorSpec y = op.input(0);
  y.shape.back() = op.input(1).shape.back();
  return {y};
}

Specs FilterGradientShapes(const OpContext& op) {
  Shape shape = op.arg<Ints>("kernels");
  shape.insert(shape.begin(), op.input(1).shape.back());
  shape.push_back(op.input(0).shape.back() / op.arg<int64_t>("group"));
  return {{op.input(0).dtype, shape}};
}

Schema WithPoolArgs(Schema schema) {
  return WithCanonicalWindowArgs(std::move(schema))
      .Arg("average", 0, "Whether to take the mean.")
      .Arg("count_include_pad", 0, "As in AveragePool.");
}

Specs PoolShapes(const OpContext& op) {
  const TensorSpec& x = op.input(0);
  const Shape y = Window::Of(op).OutputShape(x.shape, x.shape.back());
  return {{x.dtype, y}, {DType::kUInt16, y}};
}

}  // namespace

DType KernelDType(const Composer& op, DType dtype) {
  return op.device().is_cpu() ? Widened(dtype) : dtype;
}

void RequireOneInputDType(const OpContext& op) {
  for (int i = 1; i < op.num_inputs(); ++i) {
    Require(op.input(i).dtype == op.input(0).dtype, "the inputs must have one dtype, and have ",
            op.input(0).dtype, " and ", op.input(i).dtype, "; convert one with Cast");
  }
}

Part PrepareFilter(Composer& op, const Part& filter, int64_t group, bool depthwise) {
  const Part cast = CastPart(op, filter, KernelDType(op, filter.dtype()));
  if (!op.device().is_cpu()) return op.Contiguous(cast);
  const Shape& shape = filter.shape();
  const int64_t taps = NumElements({shape.begin() + 1, shape.end() - 1});
  return op.Add("_PackFilter", {op.Reshape(cast, {shape[0], taps, shape.back()})},
                {{"group", group}, {"depthwise", depthwise}});
}

Part PrepareBias(Composer& op, int index, int64_t channels) {
  const DType dtype = KernelDType(op, op.input(0).dtype);
  return op.Derive([&] {
    if (index >= op.num_inputs()) return Zeros(op, {dtype, {channels}});
    const Part bias = op.input_part(index);
    Require(bias.spec.size() == channels, "the bias has the shape ", bias.shape(),
            ", and needs one element for each of the ", channels, " output channels");
    return CastPart(op, op.Reshape(bias, {channels}), dtype);
  });
}

Part BiasAlone(Composer& op, const Part& bias, const Shape& shape) {
  return op.Compute({bias}, [&](const Exprs& in) { return BroadcastTo(in[0], shape); });
}

DOPPIO_OPERATORS(layers, registry) {
  registry.Add(WithResidualAndClamp(WithGroupedWindow(LayerSchema("_Conv", "A convolution.")))
                   .Shapes(ConvShapes));
  registry.Add(
      WithPrologue(WithResidualAndClamp(LayerSchema("_FC", "A product with a weight matrix.")))
          .Shapes(FCShapes));
  registry.Add(WithGroupedWindow(LayerSchema("_ConvTranspose", "A transposed convolution."))
                   .RequiredArg("adjs", {ArgumentKind::kInts}, "As in ConvTranspose.")
                   .Arg("scatter", 0, "On the CPU: W is packed from [taps * O, C].")
                   .Shapes(ConvTransposeShapes));
  registry.Add(Schema("_MatMul")
                   .Doc("A batch of matrix products.")
                   .Input("A", kFloatTypes)
                   .Input("B", kFloatTypes)
                   .Output("Y")
                   .Layouts(IsMatrixOperand)
                   .Shapes(MatMulShapes)
                   .Gradient([](Backward& b) {
                     b.Add("BatchMatMul", {b.output_gradient(0), b.input(1)}, {b.input_gradient(0)},
                           {{"trans_b", 1}});
                     b.Add("BatchMatMul", {b.input(0), b.output_gradient(0)}, {b.input_gradient(1)},
                           {{"trans_a", 1}});
                   }));
  registry.Add(WithPoolArgs(Schema("_Pool"))
                   .Doc("The maximum or the mean of each window.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .OptionalOutput("marks")
                   .Layouts(IsPitchedActivation)
                   .Shapes(PoolShapes));
  registry.Add(WithGroupedWindow(Schema("_ConvFilterGradient"))
                   .Doc("The gradient of a convolution's filter.")
                   .Input("X", kFloatTypes)
                   .Input("dY", kFloatTypes)
                   .Output("dW")
                   .Shapes(FilterGradientShapes));
  registry.Add(WithPoolArgs(Schema("_PoolGradient"))
                   .Doc("The gradient of _Pool.")
                   .Arg("share_ties", 0, "As in MaxPoolGradient.")
                   .Input("X", kFloatTypes)
                   .Input("Y", kFloatTypes)
                   .Input("dY", kFloatTypes)
                   .Output("dX")
                   .Layouts(IsOnlyAShape)
                   .Shapes([](const OpContext& op) { return Specs{op.input(0)}; }));
}

}  // namespace doppio
