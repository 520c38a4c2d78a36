#pragma once

// The internal operators that convolutions, matrix products and pooling are made of. Activations
// are channels-last, with one to three spatial dimensions. The front ends have checked every shape,
// and no operand is empty. All operands have one dtype: float32 or float64 on the CPU, any float on
// a GPU. The window's arguments are those of Window::Of.
//
// _Conv(X [N, spatial..., C], W, B [O], R?) -> Y [N, positions..., O]
//     The window, `group`, `relu` and `ceiling`. W is [O, kernels..., C / group].
// _FC(X [..., K], W, B [O], R?) -> Y [..., O]
//     `relu` and `ceiling`. W is [O, K].
//   Both compute X times W, + B, + R if it is given; R has Y's spec, and may be Y's memory. If
//   `relu` is set they then clamp to [0, `ceiling`] and pass NaN on. `ceiling` defaults to
//   infinity. The runtime may add an epilogue or a prologue, as epilogue.h says.
//
// _ConvTranspose(X [N, spatial..., C], W, B [O]) -> Y [N, sizes..., O]
//     The window, `group` and `adjs`. W is [C, kernels..., O / group]. A size is
//     (spatial - 1) * stride + extent + adj - both pads.
// _MatMul(A [..., M, K], B [..., K, N]) -> Y [..., M, N]
//     The leading dimensions are equal. A broadcast operand has zero strides in them, and a
//     transposed one has its last two strides exchanged.
// _Pool(X [N, spatial..., C]) -> Y [N, positions..., C]
//     The window, `average` (else the maximum, which passes NaN on) and `count_include_pad` (divide
//     by all the window's taps). A window that holds only padding gives 0, or -infinity.
//
// The operands of these two are dense, and dY has the shape that the forward operator gives X.
// Their results are the same from run to run.
// _ConvFilterGradient(X [N, spatial..., C], dY [N, positions..., O]) -> dW
//     The window and `group`. dW is [O, kernels..., C / group], and is never packed.
// _PoolGradient(X, Y, dY) -> dX
//     The arguments of _Pool. Every element that equals its window's maximum gets the window's
//     whole gradient, as in Caffe2; NaN equals nothing. With `average` it reads neither X nor Y,
//     and X may have strides of 0.
//     On a GPU the runtime may ask _Pool for a second output, uint16 with a bit for each tap that
//     equals the maximum. That then stands for Y, and X is not read.
// A convolution's dX is a _ConvTranspose, or with strides of 1 a _Conv with the filter flipped.
//
// On the CPU each W is instead the result of this, for _ConvTranspose with O and C exchanged first:
// _PackFilter(W [O, taps, C / group]) -> an opaque vector
//     `group` and `depthwise`. The result depends on nothing else, so it serves every shape and
//     instruction set.
// _FC also takes W as it is.

#include <cstdint>
#include <optional>

#include "doppio/core/schema.h"

namespace doppio {

// The distance from one row to the next, if the last dimension is dense and the others count rows
// that are evenly spaced. A part of a Concat along the channels is such a tensor.
inline std::optional<int64_t> RowPitch(const Shape& shape, const Strides& strides) {
  if (shape.back() > 1 && strides.back() != 1) return std::nullopt;
  int64_t pitch = shape.back();
  int64_t rows = 1;
  for (size_t d = shape.size() - 1; d-- > 0;) {
    if (shape[d] == 1) continue;
    if (rows == 1) pitch = strides[d];
    if (strides[d] != pitch * rows || pitch < shape.back()) return std::nullopt;
    rows *= shape[d];
  }
  return pitch;
}

// Whether each output channel reads one input channel, its own.
inline bool IsDepthwise(int64_t channels, int64_t output_channels, int64_t group) {
  return group == channels && group == output_channels;
}

// The rest is for front ends.

// The dtype in which the device's kernels work on operands of this one.
DType KernelDType(const Composer& op, DType dtype);
// Fails unless the operator's inputs have one dtype.
void RequireOneInputDType(const OpContext& op);
// W for _Conv or _FC, from [O, ..., C / group] with any strides. Call it inside Composer::Derive.
Part PrepareFilter(Composer& op, const Part& filter, int64_t group, bool depthwise = false);
// B for a layer: the operator's input `index` if it has one, else zeros.
Part PrepareBias(Composer& op, int index, int64_t channels);
// The result of a layer that sums no products.
Part BiasAlone(Composer& op, const Part& bias, const Shape& shape);

}  // namespace doppio
