// Center on the GPU: each block sums a part of X into scratch memory; then each subtracts the mean.

#include <algorithm>

#include "operators.h"

using namespace doppio;

constexpr int kThreads = 256;
constexpr int kMostBlocks = 1024;

// Every thread of the block gets the sum of all their values.
static __device__ double BlockSum(double value) {
  __shared__ double sums[kThreads];
  sums[threadIdx.x] = value;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  __syncthreads();
  return sums[0];
}

static __global__ void SumParts(const float* x, int64_t size, double* parts) {
  double sum = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += gridDim.x * kThreads) {
    sum += x[i];
  }
  sum = BlockSum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

static __global__ void SubtractMean(const float* x, int64_t size, const double* parts, float* y) {
  double sum = 0;
  for (int i = threadIdx.x; i < gridDim.x; i += kThreads) sum += parts[i];
  const auto mean = static_cast<float>(BlockSum(sum) / size);
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < size; i += gridDim.x * kThreads) {
    y[i] = x[i] - mean;
  }
}

static Kernel PrepareCenter(KernelSetup& setup) {
  const int64_t size = setup.input(0).size();
  const int blocks = std::clamp<int64_t>(size / kThreads, 1, kMostBlocks);
  setup.ReserveScratch(blocks * sizeof(double));
  return [=](const KernelCall& call) {
    const float* x = call.input<float>(0);
    auto* parts = static_cast<double*>(call.scratch);
    SumParts<<<blocks, kThreads, 0, call.stream>>>(x, size, parts);
    SubtractMean<<<blocks, kThreads, 0, call.stream>>>(x, size, parts, call.output<float>(0));
    if (const cudaError_t error = cudaGetLastError()) Fail(cudaGetErrorString(error));
  };
}

void RegisterCenterOnCuda(Registry& registry) {
  registry.AddKernel("Center", DeviceType::kCuda, PrepareCenter);
}
