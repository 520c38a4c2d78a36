#pragma once

// The one convolution on 8-bit integers, of which every such layer and product is made.
//
// _IntegerConv(X [N, spatial..., C], W, x_zero [], w_zeros [O], scales [O], B [O], y_scale [],
//              y_zero []) -> Y [N, positions..., O]
//     The window, `group`, `filter_shape`, `result` and `relu`. X holds unsigned bytes, and W
//     signed ones: as [O, kernels..., C / group] on a GPU, and from _PackInt8Filter on the CPU. The
//     zero points are int32. Y has the dtype `result`:
//       int32    the sums of (x - x_zero) (w - w_zero), + B
//       float32  those times `scales`; a float32 B is added after that
//       uint8    that times 1 / y_scale, rounded to even, + y_zero; with `relu`, at least y_zero
//     On the CPU the runtime may add an epilogue.

#include <optional>

#include "doppio/core/composer.h"
#include "doppio/operators/nn/window.h"

namespace doppio {

enum IntegerConvInput : uint8_t {
  kBytes,
  kSignedFilter,
  kInputZero,
  kFilterZeros,
  kSumScales,
  kSumBias,
  kOutputScale,
  kOutputZero,
  kIntegerConvInputs
};

// The parts have any strides, and each zero point has the range of its integers.
struct IntegerLayer {
  Part x;                        // [N, spatial..., C], of either kind of byte.
  Part x_zero;                   // A scalar.
  Part w;                        // [O, kernels..., C / group], likewise.
  Part w_zeros;                  // [O]
  std::optional<Part> scales{};  // [O]. Without them the result is the sums, which wrap.
  std::optional<Part> bias{};    // [O]: int32, or with scales float32.
  // With these the result is quantized, to the zero point's dtype.
  std::optional<Part> y_scale{};
  std::optional<Part> y_zero{};
  bool relu = false;
  int64_t largest_product =
      int64_t{255} * 255;  // Of an input and a weight, less their zero points.
};

// If X is quint8, so is the result, with the operator's `Y_scale` and `Y_zero_point`.
Part ConvolveIntegers(Composer& op, const IntegerLayer& layer, const Window& window, int64_t group);

// The same for an X of [..., K] and a W of [O, K].
Part MultiplyIntegers(Composer& op, IntegerLayer layer);

}  // namespace doppio
