#pragma once

// What the GPU's layers compute, as plain values that a kernel can take. Sizes are in elements.

#include <array>
#include <cstddef>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/core/device.h"
#include "doppio/core/dtype.h"
#include "doppio/operators/nn/matrices.h"
#include "doppio/operators/nn/window_axis.h"

namespace doppio::cuda {

// A window that slides over channels-last images. A row is the channels of one pixel.
struct Sweep {
  int64_t batch = 1;
  std::array<WindowAxis, 3> axes{};  // With fewer spatial dimensions, the first have size 1.
  int64_t x_channels = 1;
  int64_t y_channels = 1;
  int64_t x_pitch = 1;  // From one row to the next.
  int64_t y_pitch = 1;

  constexpr int64_t x_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  constexpr int64_t y_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  constexpr int64_t x_rows() const { return batch * x_pixels(); }
  constexpr int64_t y_rows() const { return batch * y_pixels(); }
  constexpr int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  constexpr bool is_pointwise() const {
    return axes[0].is_pointwise() && axes[1].is_pointwise() && axes[2].is_pointwise();
  }
};

// What follows the sum of products, in this order. A layer with no bias has none of it.
struct Epilogue {
  bool bias = false;
  int64_t residual_pitch = 0;  // 0 if there is no residual.
  bool relu = false;
  float ceiling = 0;  // Of the relu.

  constexpr bool has_residual() const { return residual_pitch > 0; }
};

struct Arithmetic {
  DType dtype = DType::kFloat32;
  Precision precision = Precision::kFp32;  // Lowered only for float32.
  int64_t alignment = 1;                   // In bytes, of every operand.
};

// A convolution. A fully connected layer is one over images of one pixel.
struct Layer : Sweep {
  Arithmetic arithmetic{};
  int64_t groups = 1;
  bool transposed = false;
  Epilogue epilogue{};

  constexpr int64_t x_per_group() const { return x_channels / groups; }
  constexpr int64_t y_per_group() const { return y_channels / groups; }
  // The products that one output sums.
  constexpr int64_t depth() const { return taps() * x_per_group(); }
};

// The gradient of the filter of a layer that is not transposed and has no epilogue. Among its
// Operands, `w` is dY and `y` is dW.
struct FilterGradient : Layer {};

// Y [m, n] = X [m, k] times W [k, n], `batch` times. Y is row-major. The bias and the residual
// share its batch stride, which makes the batch the groups of a layer.
struct Product {
  Arithmetic arithmetic{};
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Matrices x{};
  Matrices w{};
  Matrices y{};
  Epilogue epilogue{};

  constexpr int64_t x_extent() const { return x.Offset(batch - 1, m - 1, k - 1) + 1; }
  constexpr int64_t w_extent() const { return w.Offset(batch - 1, k - 1, n - 1) + 1; }
  constexpr int64_t y_extent() const { return y.Offset(batch - 1, m - 1, n - 1) + 1; }
};

// The addresses of one run.
struct Operands {
  const void* x = nullptr;
  const void* w = nullptr;
  const void* bias = nullptr;
  const void* residual = nullptr;  // May be `y`.
  void* y = nullptr;
  void* scratch = nullptr;
  CudaStream stream = nullptr;
};

// The libraries want their workspace on such a boundary, and the scratch memory starts on one.
inline constexpr int64_t kScratchAlignment = 256;

constexpr int64_t AlignScratch(int64_t bytes) { return RoundUp(bytes, kScratchAlignment); }
inline int64_t Bytes(DType dtype, int64_t count) {
  return count * static_cast<int64_t>(SizeOf(dtype));
}

// Null stays null.
inline void* Advance(const void* address, int64_t bytes) {
  return address == nullptr ? nullptr : static_cast<char*>(const_cast<void*>(address)) + bytes;
}

// The operands from one row of X, and one of Y, on.
inline Operands FromRows(const Layer& layer, Operands operands, int64_t x_row, int64_t y_row) {
  const DType dtype = layer.arithmetic.dtype;
  operands.x = Advance(operands.x, Bytes(dtype, x_row * layer.x_pitch));
  operands.y = Advance(operands.y, Bytes(dtype, y_row * layer.y_pitch));
  operands.residual =
      Advance(operands.residual, Bytes(dtype, y_row * layer.epilogue.residual_pitch));
  return operands;
}

}  // namespace doppio::cuda
