#pragma once

// What the layers' CPU kernels share. Their addresses and steps are in bytes, so that only the
// innermost functions depend on the dtype.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/threads.h"
#include "doppio/core/cpu/vector_op.h"
#include "doppio/core/kernel.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/window.h"

namespace doppio::cpu {

inline constexpr int64_t kLineBytes = 64;

// An odd number of cache lines. Things that lie so far apart fall in different sets of the cache.
inline int64_t Staggered(int64_t bytes) { return (DivideUp(bytes, kLineBytes) | 1) * kLineBytes; }

// Where a byte of a matrix's first row lies, if the matrix is cut into panels a cache line wide.
inline int64_t InPanels(int64_t at, int64_t panel_bytes) {
  return at / kLineBytes * panel_bytes + at % kLineBytes;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range Piece(int64_t index, int64_t pieces) const {
    return {begin + size() * index / pieces, begin + size() * (index + 1) / pieces};
  }
};

// What is done to a sum of products before it is stored.
struct Clamp {
  bool is_on = false;
  float ceiling = 0;

  static Clamp Of(const OpContext& op) { return {op.arg<bool>("relu"), op.arg<float>("ceiling")}; }
};

struct NarrowPanels;

// The addresses of one run of a layer.
struct Operands {
  const std::byte* x = nullptr;
  const std::byte* filter = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* residual = nullptr;
  std::byte* y = nullptr;
  std::byte* scratch = nullptr;
  const NarrowPanels* narrow =
      nullptr;  // In place of the filter. Each piece of it is widened into `scratch`.

  // `inputs` counts those among X, W, the bias and the residual.
  static Operands Of(const KernelCall& call, int inputs) {
    const auto input = [&](int i) { return i < inputs ? call.input<std::byte>(i) : nullptr; };
    return {input(0),
            input(1),
            input(2),
            input(3),
            call.output<std::byte>(0),
            static_cast<std::byte*>(call.scratch)};
  }
};

inline int LayerInputs(const OpContext& op) {
  return std::min(op.num_inputs(), HasResidual(op) ? 4 : 3);
}

// A layer as one with three spatial dimensions, of which the first may have size 1.
struct Geometry {
  DType dtype;
  int64_t element;  // Its size.
  int64_t images;
  int64_t channels;
  int64_t output_channels;
  int64_t x_pitch;
  int64_t y_pitch;
  int64_t residual_pitch = 0;
  std::array<WindowAxis, 3> axes{};

  // Takes every dimension but the last for a count of images.
  explicit Geometry(const KernelSetup& setup);
  Geometry(const KernelSetup& setup, const Window& window);
  // Of a dense input and output.
  Geometry(const TensorSpec& x, const TensorSpec& y, const Window& window);

  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  int64_t output_pixels() const {
    return images * axes[0].output * axes[1].output * axes[2].output;
  }
};

}  // namespace doppio::cpu
