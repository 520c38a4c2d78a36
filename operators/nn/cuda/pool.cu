// A thread pools one pack of channels for one output pixel.

#include <algorithm>
#include <cmath>

#include "doppio/core/integers.h"
#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

// The inputs that a window reads along an axis: `dilation` apart, from `begin` up to `end`.
struct Span {
  __device__ Span(const Axis& axis, int64_t position)
      : begin(axis.Source(position, 0)),
        end(std::min(axis.Source(position, axis.kernel), axis.input)) {
    if (begin >= 0) return;
    begin = axis.dilation == 1 ? 0 : begin + DivideUp(-begin, axis.dilation) * axis.dilation;
  }

  int64_t begin;
  int64_t end;
};

template <class P, bool kAverage>
__global__ void PoolPass(Pooling pooling, Radix packs, Radices sizes, Operands operands) {
  using Value = Wide<typename P::Element>;
  int64_t row = ThreadNumber();
  const int64_t channel = packs.TakeDigit(row) * P::kSize;
  if (row >= pooling.y_rows()) return;
  const Pixel pixel(sizes, row);
  const auto& axes = pooling.axes;
  const Span spans[3] = {{axes[0], pixel.at[0]}, {axes[1], pixel.at[1]}, {axes[2], pixel.at[2]}};

  Value totals[P::kSize];
  for (Value& total : totals) total = kAverage ? 0 : -INFINITY;
  int64_t count = 0;
#pragma unroll 1
  for (int64_t i = spans[0].begin; i < spans[0].end; i += axes[0].dilation) {
#pragma unroll 1
    for (int64_t j = spans[1].begin; j < spans[1].end; j += axes[1].dilation) {
      const int64_t line = pixel.OffsetInX(pooling, i, j, 0) + channel;
#pragma unroll 1
      for (int64_t k = spans[2].begin; k < spans[2].end; k += axes[2].dilation, ++count) {
        const P pack = P::Load(operands.x, line + k * pooling.x_pitch);
#pragma unroll
        for (int e = 0; e < P::kSize; ++e) {
          const Value x = pack.elements[e];
          totals[e] = kAverage ? totals[e] + x : x > totals[e] || x != x ? x : totals[e];
        }
      }
    }
  }
  const Value divisor = pooling.count_padding ? pooling.taps() : std::max<int64_t>(count, 1);
  P result;
#pragma unroll
  for (int e = 0; e < P::kSize; ++e)
    result.elements[e] = kAverage ? totals[e] / divisor : totals[e];
  result.Store(operands.y, row * pooling.y_pitch + channel);
}

}  // namespace

void Pool(const Pooling& pooling, const Operands& operands) {
  const auto launch = [&](auto pack) {
    using P = decltype(pack);
    const int64_t packs = pooling.y_channels / P::kSize;
    const auto kernel = pooling.average ? PoolPass<P, true> : PoolPass<P, false>;
    kernel<<<BlocksFor(pooling.y_rows() * packs), kBlockThreads, 0, operands.stream>>>(
        pooling, packs, RadicesOf(pooling, &Axis::output), operands);
  };
  VisitPack(pooling.arithmetic, {pooling.y_channels, pooling.x_pitch, pooling.y_pitch}, launch);
}

}  // namespace doppio::cuda
