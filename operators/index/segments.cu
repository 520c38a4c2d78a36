// The kernels of segments.cc and ranges.cc.

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <type_traits>

#include "doppio/core/base/integers.h"
#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/index/ranges.h"
#include "doppio/operators/index/segments.h"

namespace doppio {
namespace cuda {
namespace {

__global__ void CheckRange(RangeProblem problem, const int64_t* values, int64_t* checked,
                           int32_t* status) {
  for (int64_t i = FirstItem(); i < problem.count; i += ItemsPerGrid()) {
    // Later steps get a value that they will not report again.
    const bool is_sound = values[i] >= 0 && values[i] <= problem.highest;
    checked[i] = is_sound ? values[i] : 0;
    if (!is_sound) *status = problem.fault;
  }
}

// One block scans a tile at a time.
__global__ void __launch_bounds__(kLargestBlock)
    Offsets(RangeProblem problem, Indices lengths, int64_t* offsets, int32_t* status) {
  constexpr int kPerThread = 4;
  using Scan = cub::BlockScan<int64_t, kLargestBlock, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  int64_t total = 0;
  for (int64_t tile = 0; tile < problem.count; tile += kPerThread * kLargestBlock) {
    const int64_t first = tile + threadIdx.x * kPerThread;
    int64_t sums[kPerThread];
    for (int i = 0; i < kPerThread; ++i) {
      const int64_t length = first + i < problem.count ? lengths[first + i] : 0;
      sums[i] = problem.Clamped(length);
      if (sums[i] != length) *status = problem.fault;
    }
    int64_t tile_total = 0;
    Scan(storage).InclusiveSum(sums, sums, tile_total);
    for (int i = 0; i < kPerThread; ++i) {
      if (first + i < problem.count) offsets[first + i + 1] = problem.Clamped(total + sums[i]);
    }
    total += tile_total;
    __syncthreads();  // Before the storage is used again.
  }
  if (threadIdx.x != 0) return;
  offsets[0] = 0;
  if (total != problem.highest) *status = problem.fault;
}

// The last segment that begins at or before each term.
__global__ void SegmentIds(RangeProblem problem, const int64_t* offsets, int64_t* ids) {
  for (int64_t term = FirstItem(); term < problem.highest; term += ItemsPerGrid()) {
    int64_t low = 0;
    for (int64_t high = problem.count - 1; high - low > 1;) {
      const int64_t middle = low + (high - low) / 2;
      (offsets[middle] <= term ? low : high) = middle;
    }
    ids[term] = low;
  }
}

// Every `step`-th term of one column. Short runs meet in a wide total, which bounds the error.
template <class T, class Sum>
__device__ Sum SumColumn(const SegmentProblem& problem, const SegmentOperands<T, Sum>& in,
                         int64_t term, int64_t end, int step, int64_t column, int32_t* status) {
  constexpr int64_t kRun = 64;
  std::conditional_t<std::is_integral_v<Sum>, Sum, double> total = 0;
  bool is_sound = true;
  while (term < end) {
    Sum run = 0;
    const int64_t stop = std::min(end, term + kRun * step);
#pragma unroll 4
    for (; term < stop; term += step) {
      const int64_t row = in.RowOf(term);
      const bool is_row = 0 <= row && row < problem.rows;
      const Sum value = is_row ? static_cast<Sum>(in.data[row * problem.columns + column]) : Sum{0};
      run += in.weights != nullptr ? value * in.weights[term] : value;
      is_sound &= is_row;
    }
    total += run;
  }
  if (!is_sound) *status = problem.fault;
  return static_cast<Sum>(total);
}

// A warp takes a strip of `width` columns of a segment. Lanes that a narrow strip leaves over share
// out the terms.
template <class T, class Sum>
__global__ void SumSegments(SegmentProblem problem, SegmentOperands<T, Sum> in, int width,
                            int64_t strips, int32_t* status) {
  const int lane = threadIdx.x % kWarp;
  for (int64_t warp = FirstItem() / kWarp; warp < problem.segments * strips;
       warp += ItemsPerGrid() / kWarp) {
    const int64_t segment = warp / strips;
    const int64_t column = (warp - segment * strips) * width + lane % width;
    const int64_t begin = in.offsets[segment];
    const int64_t end = in.offsets[segment + 1];
    Sum sum = column < problem.columns
                  ? SumColumn(problem, in, begin + lane / width, end, kWarp / width, column, status)
                  : Sum{0};
    for (int step = kWarp / 2; step >= width; step /= 2) {
      sum += __shfl_xor_sync(kWholeWarp, sum, step);
    }
    if (problem.averages && end > begin) sum /= static_cast<Sum>(end - begin);
    if (lane < width && column < problem.columns) in.sums[segment * problem.columns + column] = sum;
  }
}

Kernel PrepareCheckRange(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    CheckRange<<<BlocksFor(problem.count, kBlock), kBlock, 0, call.stream>>>(
        problem, call.input<int64_t>(0), call.output<int64_t>(0), call.status);
    CheckLaunch();
  };
}

Kernel PrepareOffsets(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    Offsets<<<1, kLargestBlock, 0, call.stream>>>(problem, Indices{call.inputs[0], problem.is_wide},
                                                  call.output<int64_t>(0), call.status);
    CheckLaunch();
  };
}

Kernel PrepareSegmentIds(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    SegmentIds<<<BlocksFor(problem.highest, kBlock), kBlock, 0, call.stream>>>(
        problem, call.input<int64_t>(0), call.output<int64_t>(0));
    CheckLaunch();
  };
}

template <class T, class Sum>
Kernel SumSegmentsOf(const SegmentProblem& problem) {
  const auto width = static_cast<int>(ThreadsFor(problem.columns, kWarp));
  const int64_t strips = DivideUp(problem.columns, width);
  const unsigned grid = BlocksFor(problem.segments * strips, kBlock / kWarp);
  return [=](const KernelCall& call) {
    SumSegments<<<grid, kBlock, 0, call.stream>>>(problem, SegmentOperands<T, Sum>(problem, call),
                                                  width, strips, call.status);
    CheckLaunch();
  };
}

Kernel PrepareSumSegments(KernelSetup& setup) {
  const SegmentProblem problem(setup);
  switch (setup.input(0).dtype) {
    case DType::kFloat16: return SumSegmentsOf<__half, float>(problem);
    case DType::kBFloat16: return SumSegmentsOf<__nv_bfloat16, float>(problem);
    case DType::kFloat32: return SumSegmentsOf<float, float>(problem);
    case DType::kFloat64: return SumSegmentsOf<double, double>(problem);
    default: return SumSegmentsOf<uint64_t, uint64_t>(problem);
  }
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(segments, registry) {
  registry.AddKernel("_CheckRange", DeviceType::kCuda, cuda::PrepareCheckRange);
  registry.AddKernel("_Offsets", DeviceType::kCuda, cuda::PrepareOffsets);
  registry.AddKernel("_SegmentIds", DeviceType::kCuda, cuda::PrepareSegmentIds);
  registry.AddKernel("_SumSegments", DeviceType::kCuda, cuda::PrepareSumSegments);
}

}  // namespace doppio
