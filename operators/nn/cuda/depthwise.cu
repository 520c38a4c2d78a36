// A thread convolves one pack of channels for one output pixel.

#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

// From [channels, taps] to [taps, channels], where a pack's weights lie together.
template <class T>
__global__ void TurnFilter(const T* filter, int64_t channels, int64_t taps, T* turned) {
  const int64_t i = ThreadNumber();
  if (i < channels * taps) turned[i] = filter[i % channels * taps + i / channels];
}

template <class P>
__global__ void DepthwisePass(Layer layer, Radix packs, Radices sizes, Operands operands) {
  using Sum = Wide<typename P::Element>;
  int64_t row = ThreadNumber();
  const int64_t channel = packs.TakeDigit(row) * P::kSize;
  if (row >= layer.y_rows()) return;
  Sum sums[P::kSize] = {};
  ForEachTap(layer, false, Pixel(sizes, row), [&](int64_t tap, int64_t source) {
    const P x = P::Load(operands.x, source + channel);
    const P w = P::Load(operands.scratch, tap * layer.y_channels + channel);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sums[i] += Sum(x.elements[i]) * Sum(w.elements[i]);
  });
  Finish<P>(layer, operands, row, channel, sums);
}

}  // namespace

void ComputeDepthwise(const Layer& layer, const Operands& operands) {
  const auto launch = [&](auto pack) {
    using P = decltype(pack);
    using T = typename P::Element;
    TurnFilter<<<BlocksFor(layer.y_channels * layer.taps()), kBlockThreads, 0, operands.stream>>>(
        static_cast<const T*>(operands.w), layer.y_channels, layer.taps(),
        static_cast<T*>(operands.scratch));
    const int64_t packs = layer.y_channels / P::kSize;
    DepthwisePass<P><<<BlocksFor(layer.y_rows() * packs), kBlockThreads, 0, operands.stream>>>(
        layer, packs, RadicesOf(layer, &WindowAxis::output), operands);
  };
  VisitPack(layer.arithmetic,
            {layer.y_channels, layer.x_pitch, layer.y_pitch, layer.epilogue.residual_pitch},
            launch);
}

}  // namespace doppio::cuda
