#pragma once

// What the kernels of this folder share.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <initializer_list>
#include <numeric>
#include <type_traits>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {

inline constexpr int kBlockThreads = 256;
inline constexpr int kWidestAccess = 16;

inline unsigned BlocksFor(int64_t threads) { return DivideUp(threads, kBlockThreads); }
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

// A divisor by which a kernel divides numbers that are not negative, with Granlund and Montgomery's
// multiply and shift.
template <class Index>
class BasicRadix {
 public:
  BasicRadix(int64_t value) : value_(value), shift_(std::bit_width<uint64_t>(value - 1)) {
    magic_ = (((__uint128_t{1} << shift_) - value) << 8 * sizeof(Index)) / value + 1;
  }

  __device__ Index value() const { return value_; }
  __device__ Index Quotient(Index number) const {
    if constexpr (sizeof(Index) == sizeof(int32_t)) {
      return (__umulhi(number, magic_) + number) >> shift_;
    } else {
      return value_ == 1 ? number : (__umul64hi(number, magic_) + number) >> shift_;
    }
  }
  // Removes the last digit of a mixed-radix number, and returns it.
  __device__ Index TakeDigit(Index& number) const {
    const Index whole = number;
    number = Quotient(whole);
    return whole - number * value_;
  }

 private:
  Index value_;
  int shift_;
  std::make_unsigned_t<Index> magic_;
};

using Radix = BasicRadix<int64_t>;

// One field of each axis, as divisors.
using Radices = std::array<Radix, 3>;
inline Radices RadicesOf(const Sweep& sweep, int64_t WindowAxis::* field) {
  return {sweep.axes[0].*field, sweep.axes[1].*field, sweep.axes[2].*field};
}

// A row, by its coordinates.
struct Pixel {
  __device__ Pixel(const Radices& sizes, int64_t row) {
#pragma unroll
    for (int d = 2; d >= 0; --d) at[d] = sizes[d].TakeDigit(row);
    image = row;
  }

  // Where a pixel of the same image starts in X.
  __device__ int64_t OffsetInX(const Sweep& sweep, int64_t i, int64_t j, int64_t k) const {
    const auto& axes = sweep.axes;
    return (((image * axes[0].input + i) * axes[1].input + j) * axes[2].input + k) * sweep.x_pitch;
  }
  __device__ int64_t OffsetInY(const Sweep& sweep, int64_t i, int64_t j, int64_t k) const {
    const auto& axes = sweep.axes;
    return (((image * axes[0].output + i) * axes[1].output + j) * axes[2].output + k) *
           sweep.y_pitch;
  }

  int64_t image;
  int64_t at[3];
};

__device__ inline bool IsInside(const WindowAxis& axis, int64_t source) {
  return static_cast<uint64_t>(source) < static_cast<uint64_t>(axis.input);
}

// In a transposed convolution the window slides over the output.
__device__ inline int64_t SourceOf(const WindowAxis& axis, bool transposed, int64_t position,
                                   int64_t tap) {
  if (!transposed) return axis.Source(position, tap);
  const int64_t distance = position + axis.pad_before - tap * axis.dilation;
  if (axis.stride <= 2)
    return (distance & (axis.stride - 1)) == 0 ? distance >> (axis.stride - 1) : -1;
  return distance >= 0 && distance % axis.stride == 0 ? distance / axis.stride : -1;
}

// Calls `visit(tap, offset in X)` for each tap that does not read padding.
template <class Visit>
__device__ void ForEachTap(const Sweep& sweep, bool transposed, const Pixel& pixel, Visit visit) {
  const auto& axes = sweep.axes;
#pragma unroll 1
  for (int64_t a = 0; a < axes[0].kernel; ++a) {
    const int64_t i = SourceOf(axes[0], transposed, pixel.at[0], a);
    if (!IsInside(axes[0], i)) continue;
#pragma unroll 1
    for (int64_t b = 0; b < axes[1].kernel; ++b) {
      const int64_t j = SourceOf(axes[1], transposed, pixel.at[1], b);
      if (!IsInside(axes[1], j)) continue;
#pragma unroll 1
      for (int64_t c = 0; c < axes[2].kernel; ++c) {
        const int64_t k = SourceOf(axes[2], transposed, pixel.at[2], c);
        if (!IsInside(axes[2], k)) continue;
        visit((a * axes[1].kernel + b) * axes[2].kernel + c, pixel.OffsetInX(sweep, i, j, k));
      }
    }
  }
}

// NaN fails both comparisons, and so passes.
template <class T>
__device__ T Activate(const Epilogue& epilogue, T value) {
  if (!epilogue.relu) return value;
  return value < 0 ? T{0} : value > epilogue.ceiling ? T{epilogue.ceiling} : value;
}

// Applies the epilogue to the sums of a pack of channels, and stores them in Y.
template <class P, class Sum>
__device__ void Finish(const Layer& layer, const Operands& operands, int64_t row, int64_t channel,
                       const Sum* sums) {
  using Value = Wide<typename P::Element>;
  const Epilogue& epilogue = layer.epilogue;
  const P bias = epilogue.bias ? P::Load(operands.bias, channel) : P{};
  const P residual = epilogue.has_residual()
                         ? P::Load(operands.residual, row * epilogue.residual_pitch + channel)
                         : P{};
  P result;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    result.elements[i] =
        Activate(epilogue, Value(sums[i]) + Value(bias.elements[i]) + Value(residual.elements[i]));
  }
  result.Store(operands.y, row * layer.y_pitch + channel);
}

}  // namespace doppio::cuda
