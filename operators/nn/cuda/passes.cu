#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

template <class P>
__global__ void EpiloguePass(Layer layer, Radix packs, int64_t sums_pitch, Operands operands) {
  int64_t row = ThreadNumber();
  const int64_t channel = packs.TakeDigit(row) * P::kSize;
  if (row >= layer.y_rows()) return;
  const P sums = P::Load(operands.x, row * sums_pitch + channel);
  Finish<P>(layer, operands, row, channel, sums.elements);
}

// The digits of a place in the patches, last first.
struct PatchRadices {
  Radix per_group;
  Radices kernels;
  Radix groups;
  Radices sizes;
};

// Channels and the pitch are counted in units.
template <class Unit>
__global__ void UnfoldPass(Sweep sweep, PatchRadices radices, int64_t per_group, int64_t first,
                           int64_t rows, const Unit* x, Unit* patches) {
  int64_t row = ThreadNumber();
  const int64_t channel = radices.per_group.TakeDigit(row);
  int64_t taps[3];
#pragma unroll
  for (int d = 2; d >= 0; --d) taps[d] = radices.kernels[d].TakeDigit(row);
  const int64_t group = radices.groups.TakeDigit(row);
  if (row >= rows) return;
  const Pixel pixel(radices.sizes, first + row);
  int64_t at[3];
  bool is_inside = true;
#pragma unroll
  for (int d = 0; d < 3; ++d) {
    at[d] = sweep.axes[d].Source(pixel.at[d], taps[d]);
    is_inside &= IsInside(sweep.axes[d], at[d]);
  }
  const int64_t source = pixel.OffsetInX(sweep, at[0], at[1], at[2]) + group * per_group + channel;
  patches[ThreadNumber()] = is_inside ? x[source] : Unit{};
}

template <class Unit>
void UnfoldIn(Layer layer, int64_t first, int64_t rows, const void* x, void* patches,
              CudaStream stream) {
  const int64_t unit = sizeof(Unit) / SizeOf(layer.arithmetic.dtype);
  layer.x_channels /= unit;
  layer.x_pitch /= unit;
  const PatchRadices radices = {layer.x_per_group(), RadicesOf(layer, &WindowAxis::kernel),
                                layer.groups, RadicesOf(layer, &WindowAxis::output)};
  UnfoldPass<<<BlocksFor(rows * layer.groups * layer.depth()), kBlockThreads, 0, stream>>>(
      layer, radices, layer.x_per_group(), first, rows, static_cast<const Unit*>(x),
      static_cast<Unit*>(patches));
}

// The layer's `x_pitch` is that of the patches.
template <class P>
__global__ void FoldPass(Layer layer, Radix packs, Radix groups, Radices sizes, int64_t per_group,
                         Operands operands) {
  using Sum = Wide<typename P::Element>;
  int64_t row = ThreadNumber();
  const int64_t member = packs.TakeDigit(row) * P::kSize;
  const int64_t group = groups.TakeDigit(row);
  if (row >= layer.y_rows()) return;
  const int64_t first = group * layer.taps() * per_group + member;
  Sum sums[P::kSize] = {};
  ForEachTap(layer, true, Pixel(sizes, row), [&](int64_t tap, int64_t source) {
    const P terms = P::Load(operands.x, source + first + tap * per_group);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sums[i] += Sum(terms.elements[i]);
  });
  Finish<P>(layer, operands, row, group * per_group + member, sums);
}

}  // namespace

void ApplyEpilogue(const Layer& layer, int64_t sums_pitch, const Operands& operands) {
  const auto launch = [&](auto pack) {
    using P = decltype(pack);
    const int64_t packs = layer.y_channels / P::kSize;
    EpiloguePass<P><<<BlocksFor(layer.y_rows() * packs), kBlockThreads, 0, operands.stream>>>(
        layer, packs, sums_pitch, operands);
  };
  VisitPack(layer.arithmetic,
            {layer.y_channels, layer.y_pitch, sums_pitch, layer.epilogue.residual_pitch}, launch);
}

void Unfold(const Layer& layer, int64_t first, int64_t rows, const void* x, void* patches,
            CudaStream stream) {
  switch (AccessBytes(layer.arithmetic, {layer.x_per_group(), layer.x_pitch})) {
    case sizeof(uint4): return UnfoldIn<uint4>(layer, first, rows, x, patches, stream);
    case sizeof(uint64_t): return UnfoldIn<uint64_t>(layer, first, rows, x, patches, stream);
    case sizeof(uint32_t): return UnfoldIn<uint32_t>(layer, first, rows, x, patches, stream);
    default: return UnfoldIn<uint16_t>(layer, first, rows, x, patches, stream);
  }
}

void Fold(const Layer& layer, int64_t images, const Operands& operands) {
  Layer part = layer;
  part.batch = images;
  part.x_pitch = layer.taps() * layer.y_channels;
  const int64_t per_group = layer.y_per_group();
  VisitPack(layer.arithmetic, {per_group, layer.y_pitch}, [&](auto pack) {
    using P = decltype(pack);
    const int64_t threads = part.y_rows() * layer.y_channels / P::kSize;
    FoldPass<P><<<BlocksFor(threads), kBlockThreads, 0, operands.stream>>>(
        part, per_group / P::kSize, layer.groups, RadicesOf(layer, &WindowAxis::output), per_group,
        operands);
  });
}

}  // namespace doppio::cuda
