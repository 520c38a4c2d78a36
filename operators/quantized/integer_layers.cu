// _IntegerConv on a GPU: a product on the tensor cores that reads its windows in place.

#include <cstdint>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/quantized/integer_layers.h"

namespace doppio {
namespace cuda {
namespace {

struct IntegerProblem {
  std::array<WindowAxis, 3> axes;
  int64_t pixels;
  int64_t channels;  // Of X.
  int64_t outputs;
  int depth;  // Of a sum.
  int group_channels;
  int group_outputs;
  int result_bytes;
  bool is_scaled;
  bool has_real_bias;
  bool relu;
};

struct IntegerOperands {
  const uint8_t* x;
  const int8_t* w;
  const int32_t* x_zero;
  const int32_t* w_zeros;
  const float* scales;
  const int32_t* bias;
  const float* y_scale;
  const int32_t* y_zero;
  void* y;
};

// One window of X.
class Patch {
 public:
  __device__ Patch(const IntegerProblem& p, int64_t pixel) : p_(p) {
    for (int d = 2; d >= 0; --d) {
      origin_[d] =
          static_cast<int>(pixel % p.axes[d].output * p.axes[d].stride - p.axes[d].pad_before);
      pixel /= p.axes[d].output;
    }
    image_ = pixel;
  }

  // Where term k of the first group's sum lies, or -1 if that is in the padding.
  __device__ int64_t OffsetOf(int k) const {
    int tap = k / p_.group_channels;
    int64_t offset = 0;
    int64_t step = 1;
    for (int d = 2; d >= 0; --d) {
      const auto taps = static_cast<int>(p_.axes[d].kernel);
      const int64_t place = origin_[d] + tap % taps * p_.axes[d].dilation;
      if (place < 0 || place >= p_.axes[d].input) return -1;
      offset += place * step;
      step *= p_.axes[d].input;
      tap /= taps;
    }
    return (image_ * step + offset) * p_.channels + k % p_.group_channels;
  }

 private:
  const IntegerProblem& p_;
  int origin_[3];
  int64_t image_;
};

__device__ void StoreSum(const IntegerProblem& p, const IntegerOperands& o, int64_t pixel,
                         int64_t channel, int32_t sum) {
  const int64_t at = pixel * p.outputs + channel;
  if (!p.has_real_bias) sum += o.bias[channel];
  if (!p.is_scaled) {
    static_cast<int32_t*>(o.y)[at] = sum;
    return;
  }
  const float real = __fadd_rn(__fmul_rn(static_cast<float>(sum), o.scales[channel]),
                               p.has_real_bias ? __int_as_float(o.bias[channel]) : 0);
  if (p.result_bytes > 1) {
    static_cast<float*>(o.y)[at] = real;
    return;
  }
  const int32_t zero = *o.y_zero;
  const int32_t steps = __float2int_rn(real * __frcp_rn(*o.y_scale));  // NaN gives 0.
  static_cast<uint8_t*>(o.y)[at] =
      static_cast<uint8_t>(min(max(steps, p.relu ? 0 : -zero), UINT8_MAX - zero) + zero);
}

// For groups that are too narrow to fill a tile.
__global__ void SumEachOutput(const __grid_constant__ IntegerProblem p, IntegerOperands o) {
  for (int64_t i = FirstItem(); i < p.pixels * p.outputs; i += ItemsPerGrid()) {
    const int64_t channel = i % p.outputs;
    const Patch patch(p, i / p.outputs);
    const uint8_t* const x = o.x + channel / p.group_outputs * p.group_channels;
    int32_t sum = 0;
    for (int k = 0; k < p.depth; ++k) {
      const int64_t at = patch.OffsetOf(k);
      if (at >= 0) sum += (x[at] - *o.x_zero) * (o.w[channel * p.depth + k] - o.w_zeros[channel]);
    }
    StoreSum(p, o, i / p.outputs, channel, sum);
  }
}

constexpr int kSide = 64;  // Of a block's tile, in pixels, channels and terms.
constexpr int kTileThreads = 256;
constexpr int kPiece = 16;  // The bytes of each operand that a thread brings for one tile.

// `byte(i)` for each byte of a piece.
template <class Byte>
__device__ uint4 Assembled(Byte byte) {
  uint32_t words[4] = {};
#pragma unroll
  for (int i = 0; i < kPiece; ++i)
    words[i / 4] |= uint32_t{static_cast<uint8_t>(byte(i))} << (i % 4 * 8);
  return {words[0], words[1], words[2], words[3]};
}

// Eight warps take 16 pixels by 32 channels each. With `kWhole`, a piece lies in one tap and is
// aligned. The padding holds X's zero point, and the terms past the depth are zeros.
template <bool kWhole>
__global__ void __launch_bounds__(kTileThreads)
    MultiplyTiles(const __grid_constant__ IntegerProblem p, IntegerOperands o) {
  __shared__ alignas(kPiece)
      uint32_t tiles[2][kSide][kSide / 4 + 4];  // The rows start in different banks.
  __shared__ int32_t totals[2][kSide];
  const int column_tiles = DivideUp(p.group_outputs, kSide);
  const int group = blockIdx.y / column_tiles;
  const int first_column = blockIdx.y % column_tiles * kSide;
  const int64_t first_pixel = int64_t{blockIdx.x} * kSide;
  const int64_t first_channel = int64_t{group} * p.group_outputs + first_column;
  const int row = threadIdx.x / 4;
  const int piece = threadIdx.x % 4;
  const Patch patch(p, min(first_pixel + row, p.pixels - 1));
  const uint8_t* const x = o.x + int64_t{group} * p.group_channels;
  const int8_t* const w =
      o.w + (first_channel + min(row, p.group_outputs - first_column - 1)) * p.depth;
  const int32_t x_zero = *o.x_zero;

  uint4 inputs;
  uint4 weights;
  const auto fetch = [&](int k) {
    if (k >= p.depth) {
      inputs = weights = {};
    } else if constexpr (kWhole) {
      const int64_t at = patch.OffsetOf(k);
      inputs = at >= 0 ? *reinterpret_cast<const uint4*>(x + at)
                       : Assembled([&](int) { return x_zero; });
      weights = *reinterpret_cast<const uint4*>(w + k);
    } else {
      inputs = Assembled([&](int i) {
        if (k + i >= p.depth) return 0;
        const int64_t at = patch.OffsetOf(k + i);
        return at >= 0 ? x[at] : x_zero;
      });
      weights = Assembled([&](int i) { return k + i < p.depth ? w[k + i] : 0; });
    }
  };

  const int lane_row = threadIdx.x % kWarp / 4;
  const int tile_row = threadIdx.x / kWarp / 2 * 16 + lane_row;
  const int tile_column = threadIdx.x / kWarp % 2 * 32;
  int32_t sums[2][4][2] = {};
  uint32_t input_total = 0;
  int32_t weight_total = 0;
  fetch(piece * kPiece);
  for (int k = 0; k < p.depth; k += kSide) {
    *reinterpret_cast<uint4*>(&tiles[0][row][piece * 4]) = inputs;
    *reinterpret_cast<uint4*>(&tiles[1][row][piece * 4]) = weights;
    for (const uint32_t word : {inputs.x, inputs.y, inputs.z, inputs.w})
      input_total = __dp4a(word, 0x01010101U, input_total);
    for (const uint32_t word : {weights.x, weights.y, weights.z, weights.w})
      weight_total = __dp4a(static_cast<int32_t>(word), 0x01010101, weight_total);
    __syncthreads();
    fetch(k + kSide + piece * kPiece);
#pragma unroll
    for (int word = 0; word < kSide / 4; word += 4) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          asm volatile(
              "mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
              : "+r"(sums[i][j][0]), "+r"(sums[i][j][1])
              : "r"(tiles[0][tile_row + 8 * i][word + piece]),
                "r"(tiles[1][tile_column + 8 * j + lane_row][word + piece]));
        }
      }
    }
    __syncthreads();
  }
  for (int step = 1; step < 4; step *= 2) {
    input_total += __shfl_xor_sync(kWholeWarp, input_total, step);
    weight_total += __shfl_xor_sync(kWholeWarp, weight_total, step);
  }
  if (piece == 0) {
    totals[0][row] = static_cast<int32_t>(input_total);
    totals[1][row] = weight_total;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const int r = tile_row + 8 * i;
      const int c = tile_column + j / 2 * 8 + 2 * piece + j % 2;
      if (first_pixel + r >= p.pixels || first_column + c >= p.group_outputs) continue;
      const int32_t w_zero = o.w_zeros[first_channel + c];
      StoreSum(p, o, first_pixel + r, first_channel + c,
               sums[i][j / 2][j % 2] - w_zero * totals[0][r] -
                   x_zero * (totals[1][c] - p.depth * w_zero));
    }
  }
}

Kernel PrepareIntegerConv(KernelSetup& setup) {
  constexpr int kNarrowestTile = 8;
  const Shape& x = setup.input(kBytes).shape;
  const TensorSpec& y = setup.output(0);
  const auto groups = setup.arg<int64_t>("group");
  const int64_t depth = setup.input(kSignedFilter).size() / y.shape.back();
  Require(std::in_range<int32_t>(2 * depth) && std::in_range<int32_t>(2 * std::ranges::max(x)),
          "the layer is too large for a GPU");
  const IntegerProblem p = {.axes = Window::Of(setup).Axes(x, y.shape),
                            .pixels = y.size() / y.shape.back(),
                            .channels = x.back(),
                            .outputs = y.shape.back(),
                            .depth = static_cast<int>(depth),
                            .group_channels = static_cast<int>(x.back() / groups),
                            .group_outputs = static_cast<int>(y.shape.back() / groups),
                            .result_bytes = static_cast<int>(SizeOf(y.dtype)),
                            .is_scaled = y.dtype != DType::kInt32,
                            .has_real_bias = setup.input(kSumBias).dtype == DType::kFloat32,
                            .relu = setup.arg<bool>("relu")};
  const dim3 grid(DivideUp(p.pixels, kSide), groups * DivideUp(p.group_outputs, kSide));
  const bool is_tiled = (groups == 1 || p.group_outputs >= kNarrowestTile) && grid.y <= UINT16_MAX;
  const bool is_whole = p.group_channels % kPiece == 0 && setup.alignment() >= kPiece;
  setup.NoteMethod(is_tiled ? "tensor cores" : "direct");
  return [=](const KernelCall& call) {
    const IntegerOperands o = {call.input<uint8_t>(kBytes),
                               call.input<int8_t>(kSignedFilter),
                               call.input<int32_t>(kInputZero),
                               call.input<int32_t>(kFilterZeros),
                               call.input<float>(kSumScales),
                               static_cast<const int32_t*>(call.inputs[kSumBias]),
                               call.input<float>(kOutputScale),
                               call.input<int32_t>(kOutputZero),
                               call.outputs[0]};
    if (is_tiled) {
      (is_whole ? MultiplyTiles<true>
                : MultiplyTiles<false>)<<<grid, kTileThreads, 0, call.stream>>>(p, o);
    } else {
      SumEachOutput<<<BlocksFor(p.pixels * p.outputs, kBlock), kBlock, 0, call.stream>>>(p, o);
    }
    CheckLaunch();
  };
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(integer_layers, registry) {
  registry.AddKernel("_IntegerConv", DeviceType::kCuda, cuda::PrepareIntegerConv);
}

}  // namespace doppio
