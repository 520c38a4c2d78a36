#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {
namespace {

int64_t PitchBytes(const TensorSpec& spec, const Strides& strides) {
  return RowPitch(spec.shape, strides).value_or(0) * static_cast<int64_t>(SizeOf(spec.dtype));
}

}  // namespace

Geometry::Geometry(const KernelSetup& setup)
    : dtype(setup.input(0).dtype),
      element(static_cast<int64_t>(SizeOf(dtype))),
      images(setup.input(0).size() / setup.input(0).shape.back()),
      channels(setup.input(0).shape.back()),
      output_channels(setup.output(0).shape.back()),
      x_pitch(PitchBytes(setup.input(0), setup.input_strides(0))),
      y_pitch(PitchBytes(setup.output(0), setup.output_strides(0))) {
  if (HasResidual(setup)) residual_pitch = PitchBytes(setup.input(3), setup.input_strides(3));
}

Geometry::Geometry(const KernelSetup& setup, const Window& window) : Geometry(setup) {
  images = setup.input(0).shape[0];
  axes = window.Axes(setup.input(0).shape, setup.output(0).shape);
}

Geometry::Geometry(const TensorSpec& x, const TensorSpec& y, const Window& window)
    : dtype(x.dtype),
      element(static_cast<int64_t>(SizeOf(dtype))),
      images(x.shape[0]),
      channels(x.shape.back()),
      output_channels(y.shape.back()),
      x_pitch(channels * element),
      y_pitch(output_channels * element),
      axes(window.Axes(x.shape, y.shape)) {}

}  // namespace doppio::cpu
