#include <cstdint>

#include "doppio/operators/common/cuda_kernel.cuh"

namespace doppio {
namespace cuda {
namespace {

template <class T>
__global__ void FloatRemainder(const T* a, const T* b, int64_t size, T* c) {
  for (int64_t i = FirstItem(); i < size; i += ItemsPerGrid()) c[i] = fmod(a[i], b[i]);
}

template <class T>
Kernel FloatRemainderOf(int64_t size) {
  return [=](const KernelCall& call) {
    FloatRemainder<<<BlocksFor(size, kBlock), kBlock, 0, call.stream>>>(
        call.input<T>(0), call.input<T>(1), size, call.output<T>(0));
    CheckLaunch();
  };
}

Kernel PrepareFloatRemainder(KernelSetup& setup) {
  const TensorSpec& a = setup.input(0);
  return a.dtype == DType::kFloat32 ? FloatRemainderOf<float>(a.size())
                                    : FloatRemainderOf<double>(a.size());
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(remainder, registry) {
  registry.AddKernel("_FloatRemainder", DeviceType::kCuda, cuda::PrepareFloatRemainder);
}

}  // namespace doppio
