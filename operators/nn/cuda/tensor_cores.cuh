#pragma once

// A warp's product of halves, summed in float32. Both nvcc and NVRTC compile this.
//
// Thread t of group g, which is lane 4g + t, holds words of two neighbouring halves. Of the 16 x 16
// matrix A they are at (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8), and of the 16 x 8
// matrix B at (2t, g) and (2t + 8, g). Its sums are two from (g, 2t) on, and two from (g + 8, 2t).

namespace doppio::cuda {

// `kIsBrain` means bfloat16.
template <bool kIsBrain>
struct Halves {
  static __device__ __forceinline__ float Widen(unsigned word, int side) {
    if constexpr (kIsBrain) return __uint_as_float(side == 0 ? word << 16 : word & 0xFFFF0000);
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(static_cast<unsigned short>(word >> 16 * side)));
    return x;
  }

  static __device__ __forceinline__ unsigned Pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
    unsigned word;
    if constexpr (kIsBrain) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    if constexpr (!kIsBrain) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return Round(low) | Round(high) << 16;
#endif
  }

  static __device__ __forceinline__ void Multiply(const unsigned (&a)[4], unsigned b0, unsigned b1,
                                                  float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
#define DOPPIO_MULTIPLY(type)                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type            \
      ".f32 "                                                           \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (kIsBrain) DOPPIO_MULTIPLY("bf16");
    if constexpr (!kIsBrain) DOPPIO_MULTIPLY("f16");
#undef DOPPIO_MULTIPLY
#else
    MultiplyEight(a[0], a[1], b0, sums);
    MultiplyEight(a[2], a[3], b1, sums);
#endif
  }

 private:
  // These two are for Turing, whose tensor cores take eight terms, and no bfloat16.
  static __device__ __forceinline__ unsigned Round(float x) {
    const unsigned bits = __float_as_uint(x);
    if constexpr (kIsBrain) return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    unsigned short half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
  }

  static __device__ __forceinline__ void MultiplyEight(unsigned upper, unsigned lower, unsigned b,
                                                       float (&sums)[4]) {
    if constexpr (kIsBrain) {
#pragma unroll 1
      for (int t = 0; t < 4; ++t) {
        const unsigned rows[] = {__shfl_sync(~0U, upper, t, 4), __shfl_sync(~0U, lower, t, 4)};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const unsigned column = __shfl_sync(~0U, b, (threadIdx.x % 4 * 2 + i % 2) * 4 + t);
          sums[i] = fmaf(Widen(rows[i / 2], 0), Widen(column, 0), sums[i]);
          sums[i] = fmaf(Widen(rows[i / 2], 1), Widen(column, 1), sums[i]);
        }
      }
    } else {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
          : "r"(upper), "r"(lower), "r"(b));
    }
  }
};

}  // namespace doppio::cuda
