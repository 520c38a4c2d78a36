#pragma once

// What pooling and its gradient share. Finding addresses is most of their work, so they do it in
// 32 bits where they can.

#include <algorithm>

#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {

template <class Index>
struct PoolAxis {
  PoolAxis(const WindowAxis& axis)
      : input(axis.input),
        output(axis.output),
        stride(axis.stride),
        dilation(axis.dilation),
        kernel(axis.kernel),
        pad(axis.pad_before) {}

  // What a window's first tap reads.
  __device__ Index Origin(Index position) const { return position * stride.value() - pad; }
  // How many of a window's taps read before an input.
  __device__ Index TapsBefore(Index position, Index limit) const {
    const Index distance = std::max<Index>(limit - Origin(position), 0);
    return std::min(dilation.Quotient(distance + dilation.value() - 1), kernel);
  }
  __device__ Index TapsInside(Index position) const {
    return TapsBefore(position, input.value()) - TapsBefore(position, 0);
  }

  BasicRadix<Index> input;
  BasicRadix<Index> output;
  BasicRadix<Index> stride;
  BasicRadix<Index> dilation;
  Index kernel;
  Index pad;
};

// `lanes` threads share a row of the result.
template <class Index>
struct PoolGeometry {
  using Size = BasicRadix<Index> PoolAxis<Index>::*;

  PoolGeometry(const Pooling& pooling, int64_t rows, int64_t lanes)
      : axes{pooling.axes[0], pooling.axes[1], pooling.axes[2]},
        lanes(lanes),
        threads(rows * lanes),
        channels(pooling.x_channels),
        x_pitch(pooling.x_pitch),
        y_pitch(pooling.y_pitch),
        fixed_divisor(pooling.count_padding ? pooling.taps() : 0),
        shares_ties(pooling.shares_ties) {}

  // Returns the image.
  __device__ Index Unflatten(Size size, Index row, Index* at) const {
#pragma unroll
    for (int d = 2; d >= 0; --d) at[d] = (axes[d].*size).TakeDigit(row);
    return row;
  }
  __device__ Index Row(Size size, Index image, Index i, Index j, Index k) const {
    const auto along = [&](int d) { return (axes[d].*size).value(); };
    return ((image * along(0) + i) * along(1) + j) * along(2) + k;
  }
  __device__ Index Tap(Index a, Index b, Index c) const {
    return (a * axes[1].kernel + b) * axes[2].kernel + c;
  }
  // Of the sum in a window.
  __device__ int64_t Divisor(Index i, Index j, Index k) const {
    if (fixed_divisor > 0) return fixed_divisor;
    return std::max<Index>(axes[0].TapsInside(i) * axes[1].TapsInside(j) * axes[2].TapsInside(k),
                           1);
  }

  PoolAxis<Index> axes[3];
  BasicRadix<Index> lanes;
  Index threads;
  Index channels;
  Index x_pitch;
  Index y_pitch;
  int64_t fixed_divisor;
  bool shares_ties;
};

template <Pooling::Kind kKind>
using PoolKind = std::integral_constant<Pooling::Kind, kKind>;

// Calls `function(Pack{}, Index{}, kind)`, with the kind as a constant. The widest packs go with
// 32-bit indices, and single elements with 64-bit ones.
template <class Function>
void VisitPooling(const Pooling& pooling, Function function) {
  bool is_small =
      std::max(pooling.x_rows() * pooling.x_pitch, pooling.y_rows() * pooling.y_pitch) < INT32_MAX;
  for (const WindowAxis& axis : pooling.axes) {
    is_small &=
        axis.Source(axis.output, axis.kernel + 8) + axis.pad_before + axis.input < INT32_MAX;
  }
  const int64_t channels = is_small ? pooling.x_channels : 1;
  VisitPack(pooling.arithmetic, {channels, pooling.x_pitch, pooling.y_pitch}, [&](auto pack) {
    const std::conditional_t<decltype(pack)::kSize == 1, int64_t, int32_t> index = 0;
    switch (pooling.kind) {
      case Pooling::kAverage: return function(pack, index, PoolKind<Pooling::kAverage>{});
      case Pooling::kMaximum: return function(pack, index, PoolKind<Pooling::kMaximum>{});
      default: return function(pack, index, PoolKind<Pooling::kMarkedMaximum>{});
    }
  });
}

}  // namespace doppio::cuda
