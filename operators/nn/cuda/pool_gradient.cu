// A thread gathers, for a few packs of channels of one pixel of X, from the windows that hold it.

#include <algorithm>

#include "doppio/core/integers.h"
#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

// Finding the windows takes about as long as moving one pack.
constexpr int kPacks = 2;

// The digits of a thread's number, last first, and the divisors of each axis.
struct Geometry {
  Radix lanes;
  Radices sizes;
  Radices strides;
  Radices dilations;
  int64_t pack_distance;  // In channels, between those of one thread.
};

// The positions, from `begin` up to `end`, of the windows that reach over an input.
struct Cover {
  __device__ Cover(const Axis& axis, const Radix& stride, int64_t input) {
    const int64_t latest = input + axis.pad_before;
    const int64_t earliest = std::max<int64_t>(latest - (axis.kernel - 1) * axis.dilation, 0);
    begin = stride.Quotient(earliest + axis.stride - 1);
    end = std::min(stride.Quotient(latest) + 1, axis.output);
  }

  int64_t begin;
  int64_t end;
};

// Whether a window that reaches over an input has a tap on it.
__device__ bool Reads(const Axis& axis, const Radix& dilation, int64_t position, int64_t input) {
  int64_t distance = input - axis.Source(position, 0);
  return dilation.TakeDigit(distance) == 0;
}

// How many of a window's taps read no padding.
__device__ int64_t TapsInside(const Axis& axis, const Radix& dilation, int64_t position) {
  const int64_t origin = axis.Source(position, 0);
  const auto taps_before = [&](int64_t input) {
    return dilation.Quotient(std::max<int64_t>(input - origin, 0) + axis.dilation - 1);
  };
  return std::min(taps_before(axis.input), axis.kernel) - taps_before(0);
}

// Calls `visit(i, j, k)` with the position of each window that reads the pixel.
template <class Visit>
__device__ void ForEachWindow(const Sweep& sweep, const Geometry& geometry, const Pixel& pixel,
                              Visit visit) {
  const auto cover = [&](int d) { return Cover(sweep.axes[d], geometry.strides[d], pixel.at[d]); };
  const auto reads = [&](int d, int64_t position) {
    return Reads(sweep.axes[d], geometry.dilations[d], position, pixel.at[d]);
  };
  const Cover covers[3] = {cover(0), cover(1), cover(2)};
#pragma unroll 1
  for (int64_t i = covers[0].begin; i < covers[0].end; ++i) {
    if (!reads(0, i)) continue;
#pragma unroll 1
    for (int64_t j = covers[1].begin; j < covers[1].end; ++j) {
      if (!reads(1, j)) continue;
#pragma unroll 1
      for (int64_t k = covers[2].begin; k < covers[2].end; ++k) {
        if (reads(2, k)) visit(i, j, k);
      }
    }
  }
}

template <class P, bool kAverage>
__global__ void PoolGradientPass(Pooling pooling, Geometry geometry, PoolOperands operands) {
  using Value = Wide<typename P::Element>;
  int64_t row = ThreadNumber();
  const int64_t first = geometry.lanes.TakeDigit(row) * P::kSize;
  if (row >= pooling.x_rows()) return;
  const Pixel pixel(geometry.sizes, row);
  int64_t channels[kPacks];
  P inputs[kPacks];
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    // A pack past the row's end repeats the first.
    channels[p] = first + p * geometry.pack_distance;
    if (channels[p] >= pooling.x_channels) channels[p] = first;
    if (!kAverage) inputs[p] = P::Load(operands.x, row * pooling.x_pitch + channels[p]);
  }

  Value totals[kPacks][P::kSize] = {};
  ForEachWindow(pooling, geometry, pixel, [&](int64_t i, int64_t j, int64_t k) {
    const int64_t window = pixel.OffsetInY(pooling, i, j, k);
    const auto inside = [&](int d, int64_t position) {
      return TapsInside(pooling.axes[d], geometry.dilations[d], position);
    };
    const Value divisor =
        pooling.count_padding ? pooling.taps() : inside(0, i) * inside(1, j) * inside(2, k);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const P gradient = P::Load(operands.dy, window + channels[p]);
      const P maximum = kAverage ? P{} : P::Load(operands.y, window + channels[p]);
#pragma unroll
      for (int e = 0; e < P::kSize; ++e) {
        if (kAverage) {
          totals[p][e] += Value(gradient.elements[e]) / divisor;
        } else if (Value(inputs[p].elements[e]) == Value(maximum.elements[e])) {
          totals[p][e] += Value(gradient.elements[e]);
        }
      }
    }
  });
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    P result;
#pragma unroll
    for (int e = 0; e < P::kSize; ++e) result.elements[e] = totals[p][e];
    result.Store(operands.dx, row * pooling.x_pitch + channels[p]);
  }
}

}  // namespace

void PoolGradient(const Pooling& pooling, const PoolOperands& operands, CudaStream stream) {
  VisitPack(pooling.arithmetic, {pooling.x_channels}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t lanes = DivideUp(pooling.x_channels / P::kSize, kPacks);
    const Geometry geometry = {lanes, RadicesOf(pooling, &Axis::input),
                               RadicesOf(pooling, &Axis::stride),
                               RadicesOf(pooling, &Axis::dilation), lanes * P::kSize};
    const auto kernel = pooling.average ? PoolGradientPass<P, true> : PoolGradientPass<P, false>;
    kernel<<<BlocksFor(pooling.x_rows() * lanes), kBlockThreads, 0, stream>>>(pooling, geometry,
                                                                              operands);
  });
}

}  // namespace doppio::cuda
