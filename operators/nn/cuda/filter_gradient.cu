// A thread sums the products of one tap of one channel of X with a few filters' gradients. The
// block's warps and the grid's rows, its splits, share the pixels in runs along the last axis.

#include <algorithm>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

constexpr int kLanes = 32;
constexpr int kWarps = kBlockThreads / kLanes;
constexpr int kMostFilters = 4;
constexpr int64_t kRun = 32;
constexpr int64_t kBlocksToFill = 1024;

struct Division {
  explicit Division(const Layer& layer)
      : x_per_group(layer.x_per_group()),
        y_per_group(layer.y_per_group()),
        filters(y_per_group == 1 ? 1 : kMostFilters),
        tiles(DivideUp(DivideUp(y_per_group, filters) * layer.taps() * layer.x_channels, kLanes)),
        runs(layer.y_rows() / layer.axes[2].output * DivideUp(layer.axes[2].output, kRun)),
        splits(std::min(DivideUp(kBlocksToFill, tiles), DivideUp(runs, kWarps))),
        outputs(layer.y_channels * layer.depth()),
        members(x_per_group),
        groups(layer.groups),
        kernels(RadicesOf(layer, &WindowAxis::kernel)),
        run_sizes{layer.axes[0].output, layer.axes[1].output,
                  DivideUp(layer.axes[2].output, kRun)} {}

  int64_t x_per_group;
  int64_t y_per_group;
  int64_t filters;  // Of a thread.
  int64_t tiles;
  int64_t runs;
  int64_t splits;
  int64_t outputs;
  int64_t tile_step = 1;
  // The digits of a thread's number, last first, and of a run's.
  Radix members;
  Radix groups;
  Radices kernels;
  Radices run_sizes;
};

// The sum over the block's warps, in the first.
template <class T>
__device__ T AcrossWarps(T value) {
  __shared__ T values[kWarps][kLanes];
  __syncthreads();  // An earlier call may still be reading.
  values[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  for (int warp = 1; warp < kWarps; ++warp) value += values[warp][threadIdx.x];
  return value;
}

// Adds this thread's runs to `totals`. X starts at its channel, and dY at its first filter.
template <class T, int kFilters>
__device__ void SumRuns(const Layer& layer, const Division& division, const int64_t* taps,
                        const T* x, const T* dy, int last_filter, Wide<T>* totals) {
  const auto& axes = layer.axes;
  // The positions along the last axis at which the tap reads no padding.
  const int64_t origin = axes[2].Source(0, taps[2]);
  const int64_t lowest = DivideUp(std::max<int64_t>(-origin, 0), axes[2].stride);
  const int64_t limit = std::min(
      DivideUp(std::max<int64_t>(axes[2].input - origin, 0), axes[2].stride), axes[2].output);
  for (int64_t run = blockIdx.y * kWarps + threadIdx.y; run < division.runs;
       run += gridDim.y * kWarps) {
    const Pixel pixel(division.run_sizes, run);
    const int64_t i = axes[0].Source(pixel.at[0], taps[0]);
    const int64_t j = axes[1].Source(pixel.at[1], taps[1]);
    if (!IsInside(axes[0], i) || !IsInside(axes[1], j)) continue;
    const int64_t first = std::max(pixel.at[2] * kRun, lowest);
    const int64_t count = std::min((pixel.at[2] + 1) * kRun, limit) - first;
    const T* input = x + pixel.OffsetInX(layer, i, j, axes[2].Source(first, taps[2]));
    const T* gradient = dy + pixel.OffsetInY(layer, pixel.at[0], pixel.at[1], first);
    Wide<T> sums[kFilters] = {};
#pragma unroll 4
    for (int left = static_cast<int>(std::max<int64_t>(count, 0)); left > 0; --left) {
      const Wide<T> value = *input;
#pragma unroll
      for (int f = 0; f < kFilters; ++f) sums[f] += value * Wide<T>(gradient[min(f, last_filter)]);
      input += axes[2].stride * layer.x_pitch;
      gradient += layer.y_pitch;
    }
#pragma unroll
    for (int f = 0; f < kFilters; ++f) totals[f] += sums[f];
  }
}

// With several splits, each leaves its sums in the scratch memory.
template <class T, int kFilters>
__global__ void FilterSums(Layer layer, Division division, Operands operands) {
  int64_t rest = blockIdx.x * division.tile_step * kLanes + threadIdx.x;
  const int64_t member = division.members.TakeDigit(rest);
  const int64_t group = division.groups.TakeDigit(rest);
  int64_t taps[3];
#pragma unroll
  for (int d = 2; d >= 0; --d) taps[d] = division.kernels[d].TakeDigit(rest);
  const int64_t filter = group * division.y_per_group + rest * kFilters;
  const int filters = std::clamp<int64_t>(division.y_per_group - rest * kFilters, 0, kFilters);

  Wide<T> totals[kFilters] = {};
  if (filters > 0) {
    SumRuns<T, kFilters>(layer, division, taps,
                         static_cast<const T*>(operands.x) + group * division.x_per_group + member,
                         static_cast<const T*>(operands.w) + filter, filters - 1, totals);
  }
  const int64_t tap = (taps[0] * layer.axes[1].kernel + taps[1]) * layer.axes[2].kernel + taps[2];
#pragma unroll
  for (int f = 0; f < kFilters; ++f) {
    const Wide<T> total = AcrossWarps(totals[f]);
    if (threadIdx.y > 0 || f >= filters) continue;
    const int64_t output = ((filter + f) * layer.taps() + tap) * division.x_per_group + member;
    if (gridDim.y == 1) {
      static_cast<T*>(operands.y)[output] = total;
    } else {
      static_cast<Wide<T>*>(operands.scratch)[blockIdx.y * division.outputs + output] = total;
    }
  }
}

template <class T>
__global__ void JoinSplits(const Wide<T>* sums, int64_t splits, int64_t outputs, T* gradient) {
  const int64_t output = int64_t{blockIdx.x} * kLanes + threadIdx.x;
  Wide<T> total = 0;
  if (output < outputs) {
#pragma unroll 8
    for (int64_t split = threadIdx.y; split < splits; split += kWarps) {
      total += sums[split * outputs + output];
    }
  }
  total = AcrossWarps(total);
  if (threadIdx.y == 0 && output < outputs) gradient[output] = total;
}

void Launch(const Layer& layer, const Division& division, const Operands& operands) {
  const dim3 threads(kLanes, kWarps);
  const dim3 blocks(DivideUp(division.tiles, division.tile_step), division.splits);
  VisitFloat(layer.arithmetic.dtype, [&](auto element) {
    using T = decltype(element);
    const auto kernel = division.filters == 1 ? FilterSums<T, 1> : FilterSums<T, kMostFilters>;
    kernel<<<blocks, threads, 0, operands.stream>>>(layer, division, operands);
    if (division.splits == 1) return;
    JoinSplits<<<DivideUp(division.outputs, kLanes), threads, 0, operands.stream>>>(
        static_cast<const Wide<T>*>(operands.scratch), division.splits, division.outputs,
        static_cast<T*>(operands.y));
  });
}

}  // namespace

int64_t ScratchBytesOf(const FilterGradient& gradient) {
  const Division division(gradient);
  const bool is_double = gradient.arithmetic.dtype == DType::kFloat64;
  const int64_t sums = division.splits == 1 ? 0 : division.splits * division.outputs;
  return Bytes(is_double ? DType::kFloat64 : DType::kFloat32, sums);
}

void ComputeDirectly(const FilterGradient& gradient, const Operands& operands) {
  Launch(gradient, Division(gradient), operands);
}

void ComputeSamples(const FilterGradient& gradient, const Operands& operands) {
  constexpr int64_t kMostTiles = 256;
  Division division(gradient);
  division.splits = 1;
  // With no factor in common, the samples fall on every channel and every tap.
  division.tile_step = DivideUp(division.tiles, kMostTiles);
  while (std::gcd(division.tile_step, division.tiles) > 1) ++division.tile_step;
  Launch(gradient, division, operands);
}

}  // namespace doppio::cuda
