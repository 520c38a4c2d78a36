#pragma once

// What the kernels of this folder share.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <initializer_list>
#include <numeric>
#include <type_traits>

#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWidestAccess = 16;

inline unsigned BlocksFor(int64_t threads) { return CeilDivide(threads, kBlockThreads); }
__device__ inline int64_t ThreadNumber() {
  return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

// The type in which elements of T are summed.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Elements that move in one access.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  using Element = T;
  static constexpr int kSize = kCount;

  __device__ static Pack Load(const void* base, int64_t offset) {
    return *reinterpret_cast<const Pack*>(static_cast<const T*>(base) + offset);
  }
  __device__ void Store(void* base, int64_t offset) const {
    *reinterpret_cast<Pack*>(static_cast<T*>(base) + offset) = *this;
  }

  T elements[kCount];
};

template <class T>
__device__ Wide<T> LoadWide(const void* base, int64_t offset) {
  return static_cast<const T*>(base)[offset];
}

// The bytes of the widest access that suits rows of all these lengths.
inline int64_t AccessBytes(const Arithmetic& arithmetic, std::initializer_list<int64_t> lengths) {
  int64_t bytes = std::gcd(arithmetic.alignment, kWidestAccess);
  for (const int64_t length : lengths) bytes = std::gcd(bytes, Bytes(arithmetic.dtype, length));
  return bytes;
}

// Calls `function(T{})` with the device's type for a float dtype.
template <class Function>
void VisitFloat(DType dtype, Function function) {
  switch (dtype) {
    case DType::kFloat16: return function(__half{});
    case DType::kBFloat16: return function(__nv_bfloat16{});
    case DType::kFloat32: return function(float{});
    default: return function(double{});
  }
}

// The same with a Pack: the widest if rows of these lengths allow it, else of one element.
template <class Function>
void VisitPack(const Arithmetic& arithmetic, std::initializer_list<int64_t> lengths,
               Function function) {
  const bool is_wide = AccessBytes(arithmetic, lengths) == kWidestAccess;
  VisitFloat(arithmetic.dtype, [&](auto element) {
    using T = decltype(element);
    is_wide ? function(Pack<T, kWidestAccess / sizeof(T)>{}) : function(Pack<T, 1>{});
  });
}

// A divisor that a kernel divides by with one multiplication.
class Radix {
 public:
  Radix(int64_t value) : value_(value), inverse_(UINT64_MAX / value) {}

  // Removes the last digit of a mixed-radix number, and returns it.
  __device__ int64_t TakeDigit(int64_t& number) const {
    if (value_ == 1) return 0;
    const int64_t whole = number;
    number = __umul64hi(whole, inverse_);  // The quotient, or one less.
    const int64_t rest = whole - number * value_;
    if (rest < value_) return rest;
    ++number;
    return rest - value_;
  }

 private:
  int64_t value_;
  uint64_t inverse_;
};

// One field of each axis, as divisors.
using Radices = std::array<Radix, 3>;
inline Radices RadicesOf(const Sweep& sweep, int64_t Axis::* field) {
  return {sweep.axes[0].*field, sweep.axes[1].*field, sweep.axes[2].*field};
}

// A row of Y, by its coordinates.
struct Pixel {
  __device__ Pixel(const Radices& output_sizes, int64_t row) {
#pragma unroll
    for (int d = 2; d >= 0; --d) at[d] = output_sizes[d].TakeDigit(row);
    image = row;
  }

  // Where a pixel of the same image starts in X.
  __device__ int64_t OffsetInX(const Sweep& sweep, int64_t i, int64_t j, int64_t k) const {
    const auto& axes = sweep.axes;
    return (((image * axes[0].input + i) * axes[1].input + j) * axes[2].input + k) * sweep.x_pitch;
  }

  int64_t image;
  int64_t at[3];
};

__device__ inline bool IsInside(const Axis& axis, int64_t source) {
  return static_cast<uint64_t>(source) < static_cast<uint64_t>(axis.input);
}

// NaN fails both comparisons, and so passes.
template <class T>
__device__ T Activate(const Epilogue& epilogue, T value) {
  if (!epilogue.relu) return value;
  return value < 0 ? T{0} : value > epilogue.ceiling ? T{epilogue.ceiling} : value;
}

}  // namespace doppio::cuda
