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

// How many of a window's inputs in one channel equal `maximum`.
template <class T, class Index>
__device__ __noinline__ int CountTies(const PoolGeometry<Index>& geometry, const T* channel,
                                      Index image, Index i, Index j, Index k, Wide<T> maximum) {
  const auto& axes = geometry.axes;
  const Index window[3] = {i, j, k};
  int ties = 0;
  for (Index tap = 0; tap < axes[0].kernel * axes[1].kernel * axes[2].kernel; ++tap) {
    Index at[3];
    bool is_inside = true;
    Index rest = tap;
    for (int d = 2; d >= 0; rest /= axes[d--].kernel) {
      at[d] = axes[d].Origin(window[d]) + rest % axes[d].kernel * axes[d].dilation.value();
      is_inside &= at[d] >= 0 && at[d] < axes[d].input.value();
    }
    if (!is_inside) continue;
    const Index row = geometry.Row(&PoolAxis<Index>::input, image, at[0], at[1], at[2]);
    ties += Wide<T>(channel[row * geometry.x_pitch]) == maximum;
  }
  return ties;
}

// An exact division would take half as long again as the rest of the kernel.
template <class Value>
__device__ Value ShareOf(int ties) {
  if constexpr (std::is_same_v<Value, float>) return __fdividef(1, static_cast<float>(ties));
  return ties == 1 ? 1 : Value(1) / ties;
}

// Adds what a pack of inputs gets from the pack of outputs at `offset`. `count_ties(element)` is
// for a window that has no marks.
template <Pooling::Kind kKind, class P, class Value, class Count>
__device__ void AddShare(const PoolOperands& operands, int64_t offset, const P& inputs, int tap,
                         Value divisor, bool shares_ties, Count count_ties, Value* totals) {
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
      const int ties = !shares_ties                 ? 1
                       : kKind == Pooling::kMaximum ? count_ties(e)
                                                    : __popc(marks.elements[e]);
      totals[e] += gradient * ShareOf<Value>(ties);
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
    for (int p = 0; p < kPacks; ++p) {
      const auto count_ties = [&](int e) {
        return CountTies(geometry,
                         static_cast<const typename P::Element*>(operands.x) + channels[p] + e,
                         image, i, j, k, Value(inputs[p].elements[e]));
      };
      AddShare<kKind>(operands, window + channels[p], inputs[p], tap, divisor, geometry.shares_ties,
                      count_ties, totals[p]);
    }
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
