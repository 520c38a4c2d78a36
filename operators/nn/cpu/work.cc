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
  if (setup.num_inputs() > 3) residual_pitch = PitchBytes(setup.input(3), setup.input_strides(3));
}

Geometry::Geometry(const KernelSetup& setup, const Window& window) : Geometry(setup) {
  images = setup.input(0).shape[0];
  for (int d = 0; d < window.rank(); ++d) {
    axes[axes.size() - window.rank() + d] = {
        setup.input(0).shape[d + 1], setup.output(0).shape[d + 1], window.kernels[d],
        window.strides[d],           window.dilations[d],          window.pad_before(d)};
  }
}

}  // namespace doppio::cpu
