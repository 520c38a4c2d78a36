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

// Launches a kernel that may start while the one before it ends, and so calls WaitForEarlierKernels
// before it touches memory.
template <class... Arguments>
class EarlyLauncher {
 public:
  explicit EarlyLauncher(void (*kernel)(Arguments...), size_t shared_bytes = 0)
      : kernel_(kernel), shared_bytes_(shared_bytes) {
    cudaFuncAttributes attributes{};
    Check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
    // Code for an older card runs on a newer one too, and does not wait.
    starts_early_ = attributes.ptxVersion >= 90;
    if (shared_bytes <= static_cast<size_t>(attributes.maxDynamicSharedSizeBytes)) return;
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "reserve shared memory");
  }

  void operator()(int64_t blocks, int threads, cudaStream_t stream,
                  const Arguments&... arguments) const {
    Require(blocks <= INT32_MAX, "the work is too large for one kernel");
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), shared_bytes_,
                                       stream,       &early,        starts_early_};
    Check(cudaLaunchKernelEx(&config, kernel_, arguments...), "launch a kernel");
  }

 private:
  void (*kernel_)(Arguments...);
  size_t shared_bytes_;
  bool starts_early_;
};

__device__ inline void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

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
