#include "doppio/operators/nn/cuda/cudnn_layer.h"

#include <cmath>
#include <span>

#include "doppio/operators/nn/cuda/cudnn_engines.h"

namespace doppio::cuda {
namespace {

class LayerDescriber {
 public:
  LayerDescriber(const Layer& layer, CudnnGraph& graph)
      : layer_(layer), graph_(graph), axes_(layer.axes) {
    // cuDNN takes two or three spatial dimensions.
    if (axes_[0].input == 1 && axes_[0].is_pointwise()) axes_ = axes_.subspan(1);
  }

  // In this order, the operations match cuDNN's precompiled fused engines.
  void DescribeLayer() const {
    const Epilogue& epilogue = layer_.epilogue;
    const Tensor w = Input(CudnnGraph::kW, FilterSizes(), FilterSizes()[1]);
    // A transposed convolution is the gradient of a plain one's input.
    Tensor y = layer_.transposed
                   ? graph_.conv_dgrad(X(), w, Window<fe::graph::Conv_dgrad_attributes>())
                   : graph_.conv_fprop(X(), w, Window<fe::graph::Conv_fprop_attributes>());
    const Shape sizes = ResultSizes();
    const auto add = [&](const Tensor& term) {
      y->set_dim(sizes).set_stride(StridesOf(sizes, layer_.y_pitch));
      y = graph_.pointwise(y, term, Function(fe::PointwiseMode_t::ADD));
      y->set_dim(sizes).set_stride(StridesOf(sizes, layer_.y_pitch));
    };
    if (epilogue.has_residual()) add(Input(CudnnGraph::kResidual, sizes, epilogue.residual_pitch));
    if (epilogue.bias) {
      Shape channels(sizes.size(), 1);
      channels[1] = layer_.y_channels;
      add(Input(CudnnGraph::kBias, channels, layer_.y_channels));
    }
    if (epilogue.relu) {
      fe::graph::Pointwise_attributes relu = Function(fe::PointwiseMode_t::RELU_FWD);
      if (std::isfinite(epilogue.ceiling)) relu.set_relu_upper_clip(epilogue.ceiling);
      y = graph_.pointwise(y, relu);
    }
    graph_.Output(y, sizes, StridesOf(sizes, layer_.y_pitch));
  }

  void DescribeFilterGradient() const {
    const Tensor dy = Input(CudnnGraph::kW, ResultSizes(), layer_.y_pitch);
    const Shape sizes = FilterSizes();
    graph_.Output(graph_.conv_wgrad(dy, X(), Window<fe::graph::Conv_wgrad_attributes>()), sizes,
                  StridesOf(sizes, sizes[1]));
  }

 private:
  using Tensor = CudnnGraph::Tensor;

  Shape Each(int64_t WindowAxis::* field, Shape values = {}) const {
    for (const WindowAxis& axis : axes_) values.push_back(axis.*field);
    return values;
  }

  // cuDNN lists the channels second, wherever they lie.
  static Strides StridesOf(const Shape& sizes, int64_t pitch) {
    Strides strides(sizes.size(), 1);
    for (size_t d = sizes.size() - 1; d > 1; pitch *= sizes[d--]) strides[d] = pitch;
    strides[0] = pitch;
    return strides;
  }

  Shape ResultSizes() const { return Each(&WindowAxis::output, {layer_.batch, layer_.y_channels}); }

  Shape FilterSizes() const {
    return Each(&WindowAxis::kernel, layer_.transposed
                                         ? Shape{layer_.x_channels, layer_.y_per_group()}
                                         : Shape{layer_.y_channels, layer_.x_per_group()});
  }

  Tensor Input(CudnnGraph::Operand operand, const Shape& sizes, int64_t pitch) const {
    return graph_.Input(operand, sizes, StridesOf(sizes, pitch));
  }

  Tensor X() const {
    return Input(CudnnGraph::kX, Each(&WindowAxis::input, {layer_.batch, layer_.x_channels}),
                 layer_.x_pitch);
  }

  template <class Attributes>
  Attributes Window() const {
    return Attributes()
        .set_pre_padding(Each(&WindowAxis::pad_before))
        .set_post_padding(Each(&WindowAxis::pad_after))
        .set_stride(Each(&WindowAxis::stride))
        .set_dilation(Each(&WindowAxis::dilation));
  }

  static fe::graph::Pointwise_attributes Function(fe::PointwiseMode_t mode) {
    return fe::graph::Pointwise_attributes().set_mode(mode);
  }

  const Layer& layer_;
  CudnnGraph& graph_;
  std::span<const WindowAxis> axes_;
};

CudnnGraph::Demands DemandsOf(const Layer& layer) {
  const int64_t copies = Bytes(layer.arithmetic.dtype, layer.x_rows() * layer.x_channels +
                                                           layer.y_rows() * layer.y_channels);
  return {layer.arithmetic, kWorkspaceBytes + copies, 8};
}

}  // namespace

Candidates CudnnEngines(const Layer& layer) {
  return CudnnGraph::Engines(
      DemandsOf(layer), [&](CudnnGraph& graph) { LayerDescriber(layer, graph).DescribeLayer(); });
}

Candidates CudnnEngines(const FilterGradient& gradient) {
  return CudnnGraph::Engines(DemandsOf(gradient), [&](CudnnGraph& graph) {
    LayerDescriber(gradient, graph).DescribeFilterGradient();
  });
}

}  // namespace doppio::cuda
