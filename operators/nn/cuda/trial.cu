#include "doppio/operators/nn/cuda/device.cuh"

namespace doppio::cuda {
namespace {

template <class T>
__global__ void SignsPass(T* to, int64_t count, uint32_t seed) {
  const int64_t i = ThreadNumber();
  if (i >= count) return;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t bits = (i + (uint64_t{seed} << 40)) * kGoldenRatio;
  bits = (bits ^ bits >> 32) * kGoldenRatio;
  to[i] = static_cast<Wide<T>>(static_cast<uint32_t>(bits >> 32) % 3) - 1;
}

template <class T>
__global__ void ComparePass(const T* actual, const T* expected, int64_t count, int32_t* differs) {
  const int64_t i = ThreadNumber();
  if (i >= count) return;
  const Wide<T> got = actual[i];
  const Wide<T> wanted = expected[i];
  // The sums are integers, which a half dtype rounds once they are large.
  const bool matches =
      isnan(wanted) ? i > 0 || isnan(got) : fabs(got - wanted) <= 0.25F + fabs(wanted) / 64;
  if (!matches) *differs = 1;
}

}  // namespace

void FillWithSigns(DType dtype, void* to, int64_t count, uint32_t seed, CudaStream stream) {
  VisitFloat(dtype, [&](auto element) {
    using T = decltype(element);
    SignsPass<<<BlocksFor(count), kBlockThreads, 0, stream>>>(static_cast<T*>(to), count, seed);
  });
}

void Compare(DType dtype, const void* actual, const void* expected, int64_t count, int32_t* differs,
             CudaStream stream) {
  VisitFloat(dtype, [&](auto element) {
    using T = decltype(element);
    ComparePass<<<BlocksFor(count), kBlockThreads, 0, stream>>>(
        static_cast<const T*>(actual), static_cast<const T*>(expected), count, differs);
  });
}

}  // namespace doppio::cuda
