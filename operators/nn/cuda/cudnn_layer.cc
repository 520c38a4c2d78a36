#include "doppio/operators/nn/cuda/cudnn_layer.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace doppio::cuda {
namespace {

// The ids of the tensors. Those between operations follow.
enum TensorId : uint8_t { kX = 1, kW, kY, kBias, kResidual, kFirstVirtual };

cudnnDataType_t CudnnTypeOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return CUDNN_DATA_HALF;
    case DType::kBFloat16: return CUDNN_DATA_BFLOAT16;
    case DType::kFloat32: return CUDNN_DATA_FLOAT;
    default: return CUDNN_DATA_DOUBLE;
  }
}

// The attributes of a convolution operation. A transposed one is the gradient of the input.
struct ConvolutionNames {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name x, w, y, window, alpha, beta;
};

constexpr ConvolutionNames kForward = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
constexpr ConvolutionNames kTransposed = {
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
constexpr ConvolutionNames kFilterGradient = {
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

class GraphBuilder {
 public:
  GraphBuilder(const Layer& layer)
      : layer_(layer),
        is_double_(layer.arithmetic.dtype == DType::kFloat64),
        sum_type_(is_double_ ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
        axes_(layer.axes) {
    // cuDNN takes two or three spatial dimensions.
    if (axes_[0].input == 1 && axes_[0].is_pointwise()) axes_ = axes_.subspan(1);
  }

  // In this order, the operations match cuDNN's precompiled fused engines.
  Descriptor Build() {
    const Epilogue& epilogue = layer_.epilogue;
    Descriptor sums = NextResult(!epilogue.bias);
    Convolve(layer_.transposed ? kTransposed : kForward, Filter(kW), sums);
    if (epilogue.has_residual())
      sums = Add(sums, Result(kResidual, epilogue.residual_pitch), false);
    if (epilogue.bias) {
      const Shape ones(axes_.size(), 1);
      sums =
          Add(sums, Tensor(kBias, 1, layer_.y_channels, ones, layer_.y_channels), !epilogue.relu);
    }
    if (epilogue.relu) Rectify(sums);
    return Graph();
  }

  Descriptor BuildFilterGradient() {
    Convolve(kFilterGradient, Result(kW, layer_.y_pitch), Filter(kY));
    return Graph();
  }

 private:
  Descriptor Graph() const {
    return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        .Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_)
        .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, CudnnHandle())
        .Finalize();
  }

  Shape Each(int64_t WindowAxis::* field) const {
    Shape values;
    for (const WindowAxis& axis : axes_) values.push_back(axis.*field);
    return values;
  }

  // cuDNN lists the channels second, wherever they lie.
  Descriptor Tensor(int64_t id, int64_t count, int64_t channels, Shape sizes, int64_t pitch) const {
    sizes.insert(sizes.begin(), {count, channels});
    Strides strides(sizes.size(), 1);
    for (size_t d = sizes.size() - 1; d > 1; pitch *= sizes[d--]) strides[d] = pitch;
    strides[0] = pitch;
    const bool is_virtual = id >= kFirstVirtual;
    return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             is_virtual ? sum_type_ : CudnnTypeOf(layer_.arithmetic.dtype))
        .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
        .Set(CUDNN_ATTR_TENSOR_STRIDES, strides)
        .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
        .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::min<int64_t>(layer_.arithmetic.alignment, 32))
        .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .Finalize();
  }

  Descriptor Result(int64_t id, int64_t pitch) const {
    return Tensor(id, layer_.batch, layer_.y_channels, Each(&WindowAxis::output), pitch);
  }
  Descriptor NextResult(bool is_last) {
    return Result(is_last ? int64_t{kY} : next_id_++, layer_.y_pitch);
  }

  void SetScale(Descriptor& operation, Descriptor::Name name, float value) const {
    is_double_ ? operation.Set(name, CUDNN_TYPE_DOUBLE, double{value})
               : operation.Set(name, CUDNN_TYPE_FLOAT, value);
  }

  Descriptor Window() const {
    return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
        .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, sum_type_)
        .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
        .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(axes_))
        .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Each(&WindowAxis::pad_before))
        .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Each(&WindowAxis::pad_after))
        .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, Each(&WindowAxis::dilation))
        .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Each(&WindowAxis::stride))
        .Finalize();
  }

  Descriptor Filter(int64_t id) const {
    const int64_t filters = layer_.transposed ? layer_.x_channels : layer_.y_channels;
    const int64_t channels = layer_.transposed ? layer_.y_per_group() : layer_.x_per_group();
    return Tensor(id, filters, channels, Each(&WindowAxis::kernel), channels);
  }

  void Convolve(const ConvolutionNames& names, const Descriptor& factor, const Descriptor& result) {
    Descriptor operation(names.operation);
    operation
        .Set(names.x,
             Tensor(kX, layer_.batch, layer_.x_channels, Each(&WindowAxis::input), layer_.x_pitch))
        .Set(names.w, factor)
        .Set(names.y, result)
        .Set(names.window, Window());
    SetScale(operation, names.alpha, 1);
    SetScale(operation, names.beta, 0);
    operations_.push_back(operation.Finalize());
  }

  Descriptor Function(cudnnPointwiseMode_t mode) const {
    return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
        .Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, sum_type_);
  }

  static Descriptor Apply(Descriptor function, const Descriptor& x, const Descriptor& y) {
    return Descriptor(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.Finalize())
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  }

  Descriptor Add(const Descriptor& a, const Descriptor& b, bool is_last) {
    Descriptor result = NextResult(is_last);
    Descriptor operation = Apply(Function(CUDNN_POINTWISE_ADD), a, result);
    operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
    SetScale(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1);
    SetScale(operation, CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1);
    operations_.push_back(operation.Finalize());
    return result;
  }

  void Rectify(const Descriptor& sums) {
    Descriptor function = Function(CUDNN_POINTWISE_RELU_FWD);
    function.Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                 CUDNN_PROPAGATE_NAN);
    if (const double ceiling = layer_.epilogue.ceiling; std::isfinite(ceiling)) {
      function.Set(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_DOUBLE, ceiling);
    }
    operations_.push_back(Apply(function, sums, NextResult(true)).Finalize());
  }

  const Layer& layer_;
  bool is_double_;
  cudnnDataType_t sum_type_;
  std::span<const WindowAxis> axes_;
  std::vector<Descriptor> operations_;
  int64_t next_id_ = kFirstVirtual;
};

}  // namespace

Descriptor DescribeGraph(const Layer& layer) { return GraphBuilder(layer).Build(); }

Descriptor DescribeGraph(const FilterGradient& gradient) {
  return GraphBuilder(gradient).BuildFilterGradient();
}

Descriptor DescribeOperands(const Layer& layer, const Operands& operands) {
  const Epilogue& epilogue = layer.epilogue;
  const std::array<int64_t, 5> ids = {kX, kW, kY, kBias, kResidual};
  const std::array<const void*, 5> addresses = {
      operands.x, operands.w, operands.y, operands.bias,
      epilogue.has_residual() ? operands.residual : operands.y};
  const int64_t count = !epilogue.bias ? kY : epilogue.has_residual() ? kResidual : kBias;
  return Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
      .SetArray(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids.data())
      .SetArray(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, addresses.data())
      .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, operands.scratch)
      .Finalize();
}

}  // namespace doppio::cuda
