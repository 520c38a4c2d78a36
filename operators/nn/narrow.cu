// _NarrowFC on a GPU, at the speed of memory: a warp reads whole rows of weights.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/nn/narrow.h"

namespace doppio {
namespace cuda {
namespace {

constexpr int kNarrowWarps = 4;
constexpr int kOutputsOfWarp = 2;  // They share the loads of X.

struct NarrowProblem {
  int rows;
  int64_t outputs;
  int pieces;  // Of a row.
  int pieces_in_block;
  int blocks;
  float zero;
  bool has_wide_scales;
};

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Run {
  T at[kCount];
};

// A piece of codes. Each goes into the mantissa of 2^23, which takes no conversion.
template <int kBits>
struct CodePiece {
  static constexpr bool kIsScaled = true;
  Run<uint32_t, kNarrowPiece * kBits / 32> words;

  __device__ float operator[](int i) const {
    const int bit = i * kBits % 32;
    const int place = bit % 16;
    const uint32_t exponent = (150U - place) << 23;  // Where a step of the code is worth one.
    const uint32_t code =
        (words.at[i * kBits / 32] >> (bit - place)) & (((1U << kBits) - 1) << place);
    return __uint_as_float(code | exponent) - __uint_as_float(exponent);
  }
};

template <class Half>
struct HalfPiece {
  static constexpr bool kIsScaled = false;
  Run<Half, kNarrowPiece> halves;

  __device__ float operator[](int i) const { return halves.at[i]; }
};

// Each row of X has blocks of its own, which run side by side and meet the weights in the cache.
template <class T, class Piece>
__global__ void __launch_bounds__(kNarrowWarps* kWarp)
    MultiplyNarrowRows(NarrowProblem p, const T* __restrict__ x, const Piece* __restrict__ w,
                       const T* __restrict__ bias, const void* __restrict__ scales,
                       const float* __restrict__ offsets, T* __restrict__ y) {
  const int row = blockIdx.x % p.rows;
  const int64_t first =
      (int64_t{blockIdx.x / p.rows} * kNarrowWarps + threadIdx.y) * kOutputsOfWarp;
  float sums[kOutputsOfWarp] = {};
#pragma unroll 4
  for (int piece = threadIdx.x; piece < p.pieces; piece += kWarp) {
    const auto inputs =
        reinterpret_cast<const Run<T, kNarrowPiece>*>(x)[int64_t{row} * p.pieces + piece];
    float total = 0;
#pragma unroll
    for (int i = 0; i < kNarrowPiece; ++i) total += static_cast<float>(inputs.at[i]);
#pragma unroll
    for (int o = 0; o < kOutputsOfWarp; ++o) {
      const int64_t output = min(first + o, p.outputs - 1);
      const Piece weights = w[output * p.pieces + piece];
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kNarrowPiece; ++i) sum = fmaf(inputs.at[i], weights[i], sum);
      if constexpr (Piece::kIsScaled) {
        const int64_t at = output * p.blocks + static_cast<unsigned>(piece) / p.pieces_in_block;
        const float scale = p.has_wide_scales
                                ? static_cast<const float*>(scales)[at]
                                : static_cast<float>(static_cast<const T*>(scales)[at]);
        sum = fmaf(sum, scale, total * (offsets != nullptr ? offsets[at] : -p.zero * scale));
      }
      sums[o] += sum;
    }
  }
#pragma unroll
  for (int o = 0; o < kOutputsOfWarp; ++o) {
    for (int step = kWarp / 2; step > 0; step /= 2)
      sums[o] += __shfl_xor_sync(kWholeWarp, sums[o], step);
    if (threadIdx.x == o && first + o < p.outputs)
      y[row * p.outputs + first + o] =
          static_cast<T>(sums[o] + static_cast<float>(bias[first + o]));
  }
}

template <class T, class Piece>
Kernel NarrowKernel(KernelSetup& setup) {
  const TensorSpec& x = setup.input(kNarrowX);
  const int64_t depth = x.shape.back();
  const int64_t block = Piece::kIsScaled ? setup.arg<int64_t>("block_size") : depth;
  const NarrowProblem p = {
      .rows = static_cast<int>(x.size() / depth),
      .outputs = setup.input(kNarrowBias).size(),
      .pieces = static_cast<int>(depth / kNarrowPiece),
      .pieces_in_block = static_cast<int>(block / kNarrowPiece),
      .blocks = static_cast<int>(DivideUp(depth, block)),
      .zero = static_cast<float>(setup.arg<int>("zero")),
      .has_wide_scales = Piece::kIsScaled && setup.input(kNarrowScales).dtype == DType::kFloat32};
  // An operand that is not aligned is read from a copy.
  const size_t x_bytes = RoundUp(x.bytes(), alignof(Run<T, kNarrowPiece>));
  const size_t w_bytes = setup.input(kNarrowWeights).bytes();
  const bool is_aligned = setup.alignment() >= alignof(Run<T, kNarrowPiece>);
  if (!is_aligned) setup.ReserveScratch(x_bytes + w_bytes);
  return [=, has_offsets = setup.arg<bool>("has_offsets")](const KernelCall& call) {
    const auto aligned = [&](int input, size_t offset, size_t bytes) {
      if (reinterpret_cast<uintptr_t>(call.inputs[input]) % alignof(Run<T, kNarrowPiece>) == 0)
        return call.inputs[input];
      void* const copy = static_cast<std::byte*>(call.scratch) + offset;
      Check(cudaMemcpyAsync(copy, call.inputs[input], bytes, cudaMemcpyDeviceToDevice, call.stream),
            "copy an operand");
      return copy;
    };
    const auto* inputs = static_cast<const T*>(aligned(kNarrowX, 0, x_bytes));
    const auto* weights = static_cast<const Piece*>(aligned(kNarrowWeights, x_bytes, w_bytes));
    MultiplyNarrowRows<<<DivideUp(p.outputs, kNarrowWarps * kOutputsOfWarp) * p.rows,
                         dim3(kWarp, kNarrowWarps), 0, call.stream>>>(
        p, inputs, weights, call.input<T>(kNarrowBias),
        Piece::kIsScaled ? call.inputs[kNarrowScales] : nullptr,
        has_offsets ? call.input<float>(kNarrowOffsets) : nullptr, call.output<T>(0));
    CheckLaunch();
  };
}

template <class T>
Kernel NarrowKernelForCodes(KernelSetup& setup) {
  return setup.arg<int>("bits") == 4 ? NarrowKernel<T, CodePiece<4>>(setup)
                                     : NarrowKernel<T, CodePiece<8>>(setup);
}

Kernel PrepareNarrowRows(KernelSetup& setup) {
  const DType stored = setup.input(kNarrowWeights).dtype;
  if (stored == DType::kFloat16) return NarrowKernel<float, HalfPiece<__half>>(setup);
  if (stored == DType::kBFloat16) return NarrowKernel<float, HalfPiece<__nv_bfloat16>>(setup);
  switch (setup.input(kNarrowX).dtype) {
    case DType::kFloat16: return NarrowKernelForCodes<__half>(setup);
    case DType::kBFloat16: return NarrowKernelForCodes<__nv_bfloat16>(setup);
    default: return NarrowKernelForCodes<float>(setup);
  }
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(narrow, registry) {
  registry.AddKernel("_NarrowFC", DeviceType::kCuda, cuda::PrepareNarrowRows);
}

}  // namespace doppio
