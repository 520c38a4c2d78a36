// TopK. A block takes a row: it finds the k-th key a byte at a time, collects the elements from
// that one up, and sorts only those.

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/index/ranking.h"

namespace doppio {
namespace cuda {
namespace {

constexpr int kRankingThreads = 512;
constexpr int kDigits = 256;

using Scan = cub::BlockScan<int, kRankingThreads>;

// RankKey, moved up to be unsigned and as wide as T.
template <class T>
__device__ uint64_t UnsignedKey(T value) {
  return static_cast<uint64_t>(RankKey(value)) + (uint64_t{1} << (8 * sizeof(T) - 1));
}

// The top k are the elements above `key`, and the first `ties` that equal it.
struct Bar {
  uint64_t key;
  int ties;
};

template <class T>
__device__ Bar FindBar(const T* x, int columns, int k, Scan::TempStorage& storage) {
  __shared__ int counts[kDigits];
  __shared__ Bar found;
  Bar bar = {0, k};
  uint64_t known_bits = 0;
  for (int shift = 8 * (static_cast<int>(sizeof(T)) - 1); shift >= 0; shift -= 8) {
    if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < columns; i += kRankingThreads) {
      const uint64_t key = UnsignedKey(x[i]);
      if ((key & known_bits) == bar.key) atomicAdd(&counts[(key >> shift) % kDigits], 1);
    }
    __syncthreads();
    // Thread 0 has the highest digit. Exactly one thread's digit holds the k-th key.
    const int digit = kDigits - 1 - static_cast<int>(threadIdx.x);
    const int count = digit >= 0 ? counts[digit] : 0;
    int above = 0;
    Scan(storage).ExclusiveSum(count, above);
    if (above < bar.ties && bar.ties <= above + count) {
      found = {bar.key | static_cast<uint64_t>(digit) << shift, bar.ties - above};
    }
    __syncthreads();
    bar = found;
    known_bits |= uint64_t{kDigits - 1} << shift;
  }
  return bar;
}

// Fills best[0, k), in any order.
template <class T>
__device__ void Collect(const T* x, int columns, int k, Bar bar, Ranked* best,
                        Scan::TempStorage& storage) {
  __shared__ int collected;
  if (threadIdx.x == 0) collected = 0;
  __syncthreads();
  int earlier_ties = 0;
  for (int64_t first = 0; first < columns; first += kRankingThreads) {
    const int64_t i = first + threadIdx.x;
    const T value = i < columns ? x[i] : T{0};
    if (i < columns && UnsignedKey(value) > bar.key) {
      best[atomicAdd(&collected, 1)] = {RankKey(value), i};
    }
    const int is_tie = i < columns && UnsignedKey(value) == bar.key ? 1 : 0;
    // This barrier also parts one scan from the next.
    const int ties = __syncthreads_count(is_tie);
    if (ties == 0 || earlier_ties >= bar.ties) continue;
    int place = 0;
    Scan(storage).ExclusiveSum(is_tie, place);
    place += earlier_ties;
    if (is_tie != 0 && place < bar.ties) best[k - 1 - place] = {RankKey(value), i};
    earlier_ties += ties;
  }
  __syncthreads();
}

// A bitonic network whose comparators all point one way, so the count need not be a power of two.
__device__ void SortRanked(Ranked* best, int64_t count) {
  for (int64_t size = 2; size / 2 < count; size *= 2) {
    for (int64_t step = size / 2; step > 0; step /= 2) {
      const int64_t flip = step == size / 2 ? size - 1 : step;
      for (int64_t i = threadIdx.x; i < count; i += kRankingThreads) {
        const int64_t j = i ^ flip;
        if (j < i || j >= count) continue;
        const Ranked first = best[i];
        const Ranked second = best[j];
        if (!second.IsAbove(first)) continue;
        best[i] = second;
        best[j] = first;
      }
      __syncthreads();
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kRankingThreads)
    TopIndices(const T* x, int64_t rows, int columns, int k, Ranked* scratch, int64_t* indices) {
  __shared__ Scan::TempStorage storage;
  Ranked* best = scratch + int64_t{blockIdx.x} * k;
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* values = x + row * columns;
    Collect(values, columns, k, FindBar(values, columns, k, storage), best, storage);
    SortRanked(best, k);
    for (int64_t i = threadIdx.x; i < k; i += kRankingThreads) indices[row * k + i] = best[i].index;
  }
}

template <class T>
Kernel TopIndicesOf(KernelSetup& setup) {
  constexpr int64_t kMostBlocks = 2048;
  const int64_t rows = setup.input(0).shape[0];
  const int64_t columns = setup.input(0).shape[1];
  Require(columns <= INT32_MAX, "on a GPU, the dimension may have at most ", INT32_MAX,
          " elements");
  const int k = setup.arg<int>("k");
  const unsigned grid = BlocksFor(std::min(rows, kMostBlocks), 1);
  setup.ReserveScratch(size_t{grid} * k * sizeof(Ranked));
  return [=](const KernelCall& call) {
    TopIndices<<<grid, kRankingThreads, 0, call.stream>>>(
        call.input<T>(0), rows, static_cast<int>(columns), k, static_cast<Ranked*>(call.scratch),
        call.output<int64_t>(0));
    CheckLaunch();
  };
}

Kernel PrepareTopIndices(KernelSetup& setup) {
  switch (setup.input(0).dtype) {
    case DType::kFloat32: return TopIndicesOf<float>(setup);
    case DType::kFloat64: return TopIndicesOf<double>(setup);
    default: return TopIndicesOf<int64_t>(setup);
  }
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(ranking, registry) {
  registry.AddKernel("_TopIndices", DeviceType::kCuda, cuda::PrepareTopIndices);
}

}  // namespace doppio
