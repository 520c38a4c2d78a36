#pragma once

// What hand-written CUDA kernels share.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/builtin.h"

namespace doppio::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
inline constexpr int kBlock = 256;
inline constexpr int kLargestBlock = 1024;

// The least power of two that covers `count`, up to `most`.
inline unsigned ThreadsFor(int64_t count, int most) {
  return std::bit_ceil(static_cast<unsigned>(std::clamp<int64_t>(count, 1, most)));
}

// The size of a grid's first dimension. Kernels loop over what it does not cover.
inline unsigned BlocksFor(int64_t count, int64_t per_block) {
  return static_cast<unsigned>(std::clamp<int64_t>(DivideUp(count, per_block), 1, 1 << 30));
}

// For `for (i = FirstItem(); i < count; i += ItemsPerGrid())`, with one item a thread.
__device__ inline int64_t FirstItem() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ItemsPerGrid() { return int64_t{gridDim.x} * blockDim.x; }

inline void CheckLaunch() { Check(cudaGetLastError(), "launch a kernel"); }

// Combines a value from each thread that shares threadIdx.y, and gives all of them the result.
// blockDim.x is a power of two; above a warp, blockDim.y is 1. The whole block must call it.
template <class T, class Combine>
__device__ T AcrossRow(T value, Combine combine) {
  const auto across_lanes = [&](unsigned lanes) {
    for (unsigned step = lanes / 2; step > 0; step /= 2) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
    }
    return value;
  };
  if (blockDim.x <= kWarp) return across_lanes(blockDim.x);
  __shared__ T of_warp[kLargestBlock / kWarp];
  const unsigned warps = blockDim.x / kWarp;
  across_lanes(kWarp);
  __syncthreads();  // An earlier call may still be reading.
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warp[threadIdx.x & (warps - 1)];
  return across_lanes(warps);
}

}  // namespace doppio::cuda
