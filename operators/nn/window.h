#pragma once

// The sliding window of a convolution or a pooling, and the many ways in which Caffe2 writes one.

#include <array>
#include <cstdint>
#include <string>

#include "doppio/core/schema.h"
#include "doppio/operators/nn/window_axis.h"

namespace doppio {

// One entry for each spatial dimension. It is all inline, so that the CUDA module can use it too.
struct Window {
  Ints kernels{};
  Ints strides{};
  Ints dilations{};
  Ints pads{};  // Before each dimension, then after each.

  // From the four arguments of the same names, as an internal operator has them.
  static Window Of(const OpContext& op) {
    return {op.arg<Ints>("kernels"), op.arg<Ints>("strides"), op.arg<Ints>("dilations"),
            op.arg<Ints>("pads")};
  }
  Arguments ToArguments() const {
    return {{"kernels", kernels}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  int rank() const { return static_cast<int>(kernels.size()); }
  int64_t taps() const { return NumElements(kernels); }
  int64_t pad_before(int d) const { return pads[d]; }
  int64_t pad_after(int d) const { return pads[rank() + d]; }
  // From the first tap to the last.
  int64_t extent(int d) const { return (kernels[d] - 1) * dilations[d] + 1; }

  // Between an input and an output of [N, spatial..., C]. If there are fewer than three, the first
  // have size 1.
  std::array<WindowAxis, 3> Axes(const Shape& x, const Shape& y) const {
    std::array<WindowAxis, 3> axes{};
    for (int d = 0; d < rank(); ++d) {
      axes.at(axes.size() - rank() + d) = {x[d + 1],     y[d + 1],      kernels[d],  strides[d],
                                           dilations[d], pad_before(d), pad_after(d)};
    }
    return axes;
  }

  // [N, positions of the window..., channels] for an input of [N, spatial..., C].
  Shape OutputShape(const Shape& input, int64_t channels) const {
    Shape shape = input;
    for (int d = 0; d < rank(); ++d)
      shape[d + 1] = (input[d + 1] + pad_before(d) + pad_after(d) - extent(d)) / strides[d] + 1;
    shape.back() = channels;
    return shape;
  }
  // The reverse, with `adjs` more elements at the end of each dimension.
  Shape TransposedShape(const Shape& input, const Ints& adjs, int64_t channels) const {
    Shape shape = input;
    for (int d = 0; d < rank(); ++d) {
      shape[d + 1] =
          (input[d + 1] - 1) * strides[d] + extent(d) + adjs[d] - pad_before(d) - pad_after(d);
    }
    shape.back() = channels;
    return shape;
  }
};

// Declares `order` and every form of the window's arguments that Caffe2 has.
Schema WithWindowArgs(Schema schema);
// Declares the four that Window::Of reads.
Schema WithCanonicalWindowArgs(Schema schema);

// These read the arguments of WithWindowArgs, resolve `legacy_pad`, and fail unless the window fits
// the input. Shapes are channels-last: [N, spatial..., C], and [O, spatial..., C] for a filter.
Window ParseConvWindow(const OpContext& op, const Shape& input, const Shape& filter);
// It also reads `global_pooling`, which the schema must declare.
Window ParsePoolWindow(const OpContext& op, const Shape& input);
// For each dimension, how far `legacy_pad` 5 has taken the padding at the end past the given one.
Ints PaddingAddedByCeiling(const OpContext& op, const Window& window);
// The window slides over the output, so the input's sizes do not limit it.
Window ParseTransposedWindow(const OpContext& op, const Shape& filter);
// One value a dimension, from `NAMEs`, `NAME`, or `NAME_h` and `NAME_w`.
Ints ParsePerDimension(const OpContext& op, const std::string& name, int rank, int64_t fallback);

// The argument `group`, which must divide the filters; and for a convolution, fit the input too.
int64_t ParseGroup(const OpContext& op, int64_t filters);
int64_t ParseConvGroup(const OpContext& op, const Shape& input, const Shape& filter);

// Views between the operator's `order` and [N, spatial..., C], for one to three spatial dimensions.
Part AsImages(Composer& op, const Part& part);
Part FromImages(Composer& op, const Part& part);
// AsImages for a gradient operator's input, which must have the shape of the layer's output.
Part AsOutputImages(Composer& op, int index, const Shape& shape);

}  // namespace doppio
