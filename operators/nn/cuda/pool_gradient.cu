// A thread gathers, for a few packs of channels of one pixel of X, from the windows that hold it.

#include "doppio/operators/nn/cuda/pool.cuh"

namespace doppio::cuda {
namespace {

// Finding the windows takes about as long as moving one pack.
constexpr int kPacks = 2;

// The positions, from `begin` up to `end`, of the windows that reach over an input.
template <class Index>
struct Cover {
  __device__ Cover(const PoolAxis<Index>& axis, Index input) {
    const Index latest = input + axis.pad;
    const Index earliest = std::max<Index>(latest - (axis.kernel - 1) * axis.dilation.value(), 0);
    begin = axis.stride.Quotient(earliest + axis.stride.value() - 1);
    end = std::min(axis.stride.Quotient(latest) + 1, axis.output.value());
  }

  Index begin;
  Index end;
};

// Calls `visit(i, j, k, tap)` for each window that reads the input `at`.
template <class Index, class Visit>
__device__ void ForEachWindow(const PoolGeometry<Index>& geometry, const Index* at, Visit visit) {
  const auto& axes = geometry.axes;
  Index taps[3];
  const auto has_tap = [&](int d, Index position) {
    taps[d] = at[d] - axes[d].Origin(position);
    return axes[d].dilation.TakeDigit(taps[d]) == 0;
  };
  const Cover<Index> covers[3] = {{axes[0], at[0]}, {axes[1], at[1]}, {axes[2], at[2]}};
#pragma unroll 1
  for (Index i = covers[0].begin; i < covers[0].end; ++i) {
    if (!has_tap(0, i)) continue;
#pragma unroll 1
    for (Index j = covers[1].begin; j < covers[1].end; ++j) {
      if (!has_tap(1, j)) continue;
#pragma unroll 1
      for (Index k = covers[2].begin; k < covers[2].end; ++k) {
        if (has_tap(2, k)) visit(i, j, k, geometry.Tap(taps[0], taps[1], taps[2]));
      }
    }
  }
}

// Adds what a pack of inputs gets from the pack of outputs at `offset`.
template <Pooling::Kind kKind, class P, class Value>
__device__ void AddShare(const PoolOperands& operands, int64_t offset, const P& inputs, int tap,
                         Value divisor, Value* totals) {
  using Marks = Pack<uint16_t, P::kSize>;
  const P gradients = P::Load(operands.dy, offset);
  const P maxima = kKind == Pooling::kMaximum ? P::Load(operands.y, offset) : P{};
  const Marks marks =
      kKind == Pooling::kMarkedMaximum ? Marks::Load(operands.marks, offset) : Marks{};
#pragma unroll
  for (int e = 0; e < P::kSize; ++e) {
    const Value gradient = gradients.elements[e];
    if (kKind == Pooling::kAverage) {
      totals[e] += gradient / divisor;
    } else if (kKind == Pooling::kMaximum ? Value(inputs.elements[e]) == Value(maxima.elements[e])
                                          : (marks.elements[e] & 1U << tap) != 0) {
      totals[e] += gradient;
    }
  }
}

template <class P, class Index, Pooling::Kind kKind>
__global__ void PoolGradientPass(PoolGeometry<Index> geometry, PoolOperands operands) {
  using Value = Wide<typename P::Element>;
  if (ThreadNumber() >= geometry.threads) return;
  Index row = ThreadNumber();
  const Index first = geometry.lanes.TakeDigit(row) * P::kSize;
  Index at[3];
  const Index image = geometry.Unflatten(&PoolAxis<Index>::input, row, at);
  Index channels[kPacks];
  P inputs[kPacks] = {};
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    // A pack past the row's end repeats the first.
    channels[p] = first + p * geometry.lanes.value() * P::kSize;
    if (channels[p] >= geometry.channels) channels[p] = first;
    if (kKind == Pooling::kMaximum)
      inputs[p] = P::Load(operands.x, row * geometry.x_pitch + channels[p]);
  }

  Value totals[kPacks][P::kSize] = {};
  ForEachWindow(geometry, at, [&](Index i, Index j, Index k, Index tap) {
    const Index window = geometry.Row(&PoolAxis<Index>::output, image, i, j, k) * geometry.y_pitch;
    const Value divisor = geometry.Divisor(i, j, k);
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      AddShare<kKind>(operands, window + channels[p], inputs[p], tap, divisor, totals[p]);
  });
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    P result;
#pragma unroll
    for (int e = 0; e < P::kSize; ++e) result.elements[e] = totals[p][e];
    result.Store(operands.dx, row * geometry.x_pitch + channels[p]);
  }
}

}  // namespace

void PoolGradient(const Pooling& pooling, const PoolOperands& operands, CudaStream stream) {
  VisitPooling(pooling, [&](auto pack, auto index, auto kind) {
    using P = decltype(pack);
    using Index = decltype(index);
    const PoolGeometry<Index> geometry(pooling, pooling.x_rows(),
                                       DivideUp(pooling.x_channels / P::kSize, kPacks));
    PoolGradientPass<P, Index, decltype(kind)::value>
        <<<BlocksFor(geometry.threads), kBlockThreads, 0, stream>>>(geometry, operands);
  });
}

}  // namespace doppio::cuda
