// A thread pools one pack of channels for one output pixel.

#include <cmath>

#include "doppio/operators/nn/cuda/pool.cuh"

namespace doppio::cuda {
namespace {

// How many loads along the last axis a thread has under way.
constexpr int kAhead = 3;

// The taps of a window that read no padding along an axis: from `begin` up to `end`.
template <class Index>
struct Span {
  __device__ Span(const PoolAxis<Index>& axis, Index position)
      : origin(axis.Origin(position)),
        step(axis.dilation.value()),
        begin(axis.TapsBefore(position, 0)),
        end(axis.TapsBefore(position, axis.input.value())) {}

  __device__ Index Input(Index tap) const { return origin + tap * step; }

  Index origin;
  Index step;
  Index begin;
  Index end;
};

template <class P, Pooling::Kind kKind>
struct Totals {
  using Value = Wide<typename P::Element>;

  __device__ Totals() {
    for (Value& value : values) value = kKind == Pooling::kAverage ? 0 : -INFINITY;
  }

  __device__ void Add(const P& pack, int tap) {
#pragma unroll
    for (int e = 0; e < P::kSize; ++e) {
      const Value x = pack.elements[e];
      const bool wins = x > values[e] || x != x;
      values[e] = kKind == Pooling::kAverage ? values[e] + x : wins ? x : values[e];
      if (kKind == Pooling::kMarkedMaximum)
        marks[e] = (wins ? 0 : marks[e]) | (x == values[e] ? 1U << tap : 0);
    }
  }

  // A window's taps along the last axis, in the line of X that starts at `first`.
  template <class Index>
  __device__ void AddLine(const void* x, Index first, Index pitch, const Span<Index>& span,
                          Index first_tap) {
#pragma unroll 1
    for (Index c = span.begin; c < span.end; c += kAhead) {
      P packs[kAhead];
#pragma unroll
      for (int t = 0; t < kAhead; ++t) {
        packs[t] = c + t < span.end ? P::Load(x, first + span.Input(c + t) * pitch) : P{};
      }
#pragma unroll
      for (int t = 0; t < kAhead; ++t) {
        if (c + t < span.end) Add(packs[t], first_tap + c + t);
      }
    }
  }

  Value values[P::kSize];
  uint32_t marks[P::kSize] = {};
};

template <class P, class Index, Pooling::Kind kKind>
__global__ void PoolPass(PoolGeometry<Index> geometry, PoolOperands operands) {
  if (ThreadNumber() >= geometry.threads) return;
  Index row = ThreadNumber();
  const Index channel = geometry.lanes.TakeDigit(row) * P::kSize;
  Index at[3];
  const Index image = geometry.Unflatten(&PoolAxis<Index>::output, row, at);
  const auto& axes = geometry.axes;
  const Span<Index> spans[3] = {{axes[0], at[0]}, {axes[1], at[1]}, {axes[2], at[2]}};

  Totals<P, kKind> totals;
#pragma unroll 1
  for (Index a = spans[0].begin; a < spans[0].end; ++a) {
#pragma unroll 1
    for (Index b = spans[1].begin; b < spans[1].end; ++b) {
      const Index line =
          geometry.Row(&PoolAxis<Index>::input, image, spans[0].Input(a), spans[1].Input(b), 0);
      totals.AddLine(operands.x, line * geometry.x_pitch + channel, geometry.x_pitch, spans[2],
                     geometry.Tap(a, b, 0));
    }
  }
  const Wide<typename P::Element> divisor = geometry.Divisor(at[0], at[1], at[2]);
  P result;
  Pack<uint16_t, P::kSize> marks;
#pragma unroll
  for (int e = 0; e < P::kSize; ++e) {
    result.elements[e] = kKind == Pooling::kAverage ? totals.values[e] / divisor : totals.values[e];
    marks.elements[e] = totals.marks[e];
  }
  result.Store(operands.y, row * geometry.y_pitch + channel);
  if (kKind == Pooling::kMarkedMaximum)
    marks.Store(operands.marks, row * geometry.channels + channel);
}

}  // namespace

void Pool(const Pooling& pooling, const PoolOperands& operands, CudaStream stream) {
  VisitPooling(pooling, [&](auto pack, auto index, auto kind) {
    using P = decltype(pack);
    using Index = decltype(index);
    const PoolGeometry<Index> geometry(pooling, pooling.y_rows(), pooling.y_channels / P::kSize);
    PoolPass<P, Index, decltype(kind)::value>
        <<<BlocksFor(geometry.threads), kBlockThreads, 0, stream>>>(geometry, operands);
  });
}

}  // namespace doppio::cuda
