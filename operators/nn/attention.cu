// A block takes 64 queries of one head past the keys, a tile at a time. It keeps each query's
// highest score and sum so far, and rescales its result when the highest rises, so no score is
// stored.

#include <cmath>
#include <cstdint>

#include "doppio/operators/cuda_kernel.cuh"
#include "doppio/operators/nn/attention.h"

namespace doppio {
namespace cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpQueries = 16;
constexpr int kBlockQueries = kThreads / kWarp * kWarpQueries;

// For heads of up to kSize features. The padding spreads a tile's rows over the memory banks.
template <int kSize>
struct Tiles {
  static constexpr int kPitch = kSize + 4;
  static constexpr int kKeys = kSize <= 64 ? 64 : 32;
  static constexpr size_t kBytes = (kBlockQueries + kKeys) * kPitch * sizeof(float);
};

// A warp holds a matrix of 16 rows as tensor cores do. Each group of four threads has the rows
// `group` and `group + 8`. Of every eight columns, each member has two: elements 0 and 1 of a piece
// are in the upper row, and 2 and 3 in the lower.
using Piece = float[4];

// Products in true float32. Neighbours read the same key, which shared memory serves fastest.
struct Exact {
  static constexpr int kMemberStep = 8;
  static __device__ int group() { return threadIdx.x % 8; }
  static __device__ int member() { return threadIdx.x % kWarp / 8; }
  // Of the result.
  static __device__ int Column(int piece, int side) {
    return piece / 2 * 16 + member() * 4 + piece % 2 * 2 + side;
  }

  template <int kSize, int kPieces>
  static __device__ void Score(const float* queries, const float* keys, Piece (&scores)[kPieces]) {
    constexpr int kPitch = Tiles<kSize>::kPitch;
#pragma unroll 2
    for (int d = 0; d < kSize; d += 4) {
      const float4 rows[] = {Four(queries + group() * kPitch + d),
                             Four(queries + (group() + 8) * kPitch + d)};
#pragma unroll
      for (int n = 0; n < 2 * kPieces; ++n) {
        const float4 key = Four(keys + (n / 2 * 8 + member() * 2 + n % 2) * kPitch + d);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          float& sum = scores[n / 2][2 * r + n % 2];
          sum = fmaf(rows[r].y, key.y, fmaf(rows[r].x, key.x, sum));
          sum = fmaf(rows[r].w, key.w, fmaf(rows[r].z, key.z, sum));
        }
      }
    }
  }

  // Adds the values of eight keys.
  template <int kSize>
  static __device__ void Mix(const Piece& weights, const float* values, Piece (&y)[kSize / 8]) {
#pragma unroll 1
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const float rows[] = {__shfl_sync(kWholeWarp, weights[e], group() + holder * 8),
                              __shfl_sync(kWholeWarp, weights[2 + e], group() + holder * 8)};
#pragma unroll
        for (int n = 0; n < kSize / 8; n += 2) {
          const float4 value =
              Four(values + (2 * holder + e) * Tiles<kSize>::kPitch + Column(n, 0));
#pragma unroll
          for (int r = 0; r < 2; ++r) {
            y[n][2 * r] = fmaf(rows[r], value.x, y[n][2 * r]);
            y[n][2 * r + 1] = fmaf(rows[r], value.y, y[n][2 * r + 1]);
            y[n + 1][2 * r] = fmaf(rows[r], value.z, y[n + 1][2 * r]);
            y[n + 1][2 * r + 1] = fmaf(rows[r], value.w, y[n + 1][2 * r + 1]);
          }
        }
      }
    }
  }

  static __device__ float Factor(float x) { return x; }

 private:
  static __device__ float4 Four(const float* from) {
    return *reinterpret_cast<const float4*>(from);
  }
};

#if __CUDA_ARCH__ >= 800
// Products of tf32 factors, which hold both halves exactly, summed in float32.
struct TensorCores {
  static constexpr int kMemberStep = 1;
  static __device__ int group() { return threadIdx.x % kWarp / 4; }
  static __device__ int member() { return threadIdx.x % 4; }
  static __device__ int Column(int piece, int side) { return piece * 8 + member() * 2 + side; }

  template <int kSize, int kPieces>
  static __device__ void Score(const float* queries, const float* keys, Piece (&scores)[kPieces]) {
    constexpr int kPitch = Tiles<kSize>::kPitch;
#pragma unroll 4
    for (int d = 0; d < kSize; d += 8) {
      const int at = group() * kPitch + d + member();
      const Piece rows = {queries[at], queries[at + 8 * kPitch], queries[at + 4],
                          queries[at + 8 * kPitch + 4]};
#pragma unroll
      for (int n = 0; n < kPieces; ++n)
        Multiply(rows, keys[at + n * 8 * kPitch], keys[at + n * 8 * kPitch + 4], scores[n]);
    }
  }

  // The terms of a sum may come in any order, so each member brings the two keys that it holds.
  template <int kSize>
  static __device__ void Mix(const Piece& weights, const float* values, Piece (&y)[kSize / 8]) {
    constexpr int kPitch = Tiles<kSize>::kPitch;
    const Piece rows = {Factor(weights[0]), Factor(weights[2]), Factor(weights[1]),
                        Factor(weights[3])};
    const float* value = values + 2 * member() * kPitch + group();
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) Multiply(rows, value[8 * n], value[8 * n + kPitch], y[n]);
  }

  static __device__ float Factor(float x) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return __uint_as_float(rounded);
  }

 private:
  static __device__ void Multiply(const Piece& a, float b0, float b1, Piece& sums) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
  }
};
#else
using TensorCores = Exact;
#endif

struct Addresses {
  DType dtype;
  const void* inputs[3 + AttentionProblem::kMostMasks];
  void* y;
};

// Calls `function` with a null pointer to the elements' type.
template <class Function>
__device__ void WithType(DType dtype, Function function) {
  if (dtype == DType::kFloat32) return function(static_cast<float*>(nullptr));
  if (dtype == DType::kFloat16) return function(static_cast<__half*>(nullptr));
  function(static_cast<__nv_bfloat16*>(nullptr));
}

// The work of one thread.
template <int kSize, class Math>
class Queries {
  using Operand = AttentionProblem::Operand;
  static constexpr int kPitch = Tiles<kSize>::kPitch;
  static constexpr int kKeys = Tiles<kSize>::kKeys;
  using Scores = Piece[kKeys / 8];

 public:
  __device__ Queries(const AttentionProblem& p, const Addresses& at, int64_t head, int64_t first)
      : p_(p), at_(at), head_(p.CoordinatesOf(head)), first_(first) {}

  __device__ void Run(float* queries) {
    float* const tile = queries + kBlockQueries * kPitch;
    const bool has_work = first_ + warp_start() < p_.queries;
    const int64_t seen = p_.KeysSeenBy(std::min(first_ + kBlockQueries, p_.queries) - 1);
    __syncthreads();
    Load<kBlockQueries>(0, p_.q, first_, p_.queries, p_.depth, queries);
    for (int64_t key = 0; key < seen; key += kKeys) {
      Load<kKeys>(1, p_.k, key, seen, p_.depth, tile);
      __syncthreads();
      Scores scores = {};
      if (has_work) Math::template Score<kSize>(queries + warp_start() * kPitch, tile, scores);
      __syncthreads();
      Load<kKeys>(2, p_.v, key, seen, p_.width, tile);
      if (has_work) {
        Weigh<0>(key, scores);
        Weigh<1>(key, scores);
      }
      __syncthreads();
      if (has_work) {
#pragma unroll
        for (int n = 0; n < kKeys / 8; ++n)
          Math::template Mix<kSize>(scores[n], tile + n * 8 * kPitch, y_);
      }
      __syncthreads();
    }
    Store<0>();
    Store<1>();
  }

 private:
  static __device__ int warp_start() { return threadIdx.x / kWarp * kWarpQueries; }
  __device__ int64_t query(int row) const {
    return first_ + warp_start() + Math::group() + 8 * row;
  }

  // Past the matrix's rows and columns, the tile gets zeros.
  template <int kRows>
  __device__ void Load(int input, const Operand& operand, int64_t first, int64_t rows,
                       int64_t columns, float* tile) const {
    constexpr int kRowsAtOnce = kThreads / kSize;
    const int row = threadIdx.x / kSize;
    const int column = threadIdx.x % kSize;
    const int left = column < columns ? std::min<int64_t>(rows - first, kRows) - row : 0;
    WithType(at_.dtype, [&]<class T>(T*) {
      const T* from = static_cast<const T*>(at_.inputs[input]) +
                      AttentionProblem::Offset(operand, head_, first + row) +
                      column * operand.column;
#pragma unroll 16
      for (int r = 0; r < kRows; r += kRowsAtOnce, from += kRowsAtOnce * operand.row) {
        tile[(row + r) * kPitch + column] =
            r < left ? Math::Factor(static_cast<float>(__ldg(from))) : 0;
      }
    });
  }

  // Calls `function(score, key)` for the thread's scores in a row, with keys counted from its
  // first.
  template <int kRow, class Function>
  static __device__ void ForEachScore(Scores& scores, Function function) {
#pragma unroll
    for (int n = 0; n < kKeys / 4; ++n)
      function(scores[n / 2][2 * kRow + n % 2], n / 2 * 8 + n % 2);
  }

  template <int kRow>
  __device__ void Mask(int64_t tile_key, Scores& scores) const {
    const int64_t key = tile_key + 2 * Math::member();
    const int64_t row = std::min(query(kRow), p_.queries - 1);
    const int seen = std::clamp<int64_t>(p_.KeysSeenBy(row) - key, 0, +kKeys);
    ForEachScore<kRow>(scores, [&](float& score, int) { score *= p_.scale; });
#pragma unroll 1
    for (int i = 0; i < p_.num_masks; ++i) {
      const int64_t offset = AttentionProblem::Offset(p_.masks[i], head_, row) + key;
      if (p_.masks[i].is_bool) {
        const auto* sees = static_cast<const uint8_t*>(at_.inputs[3 + i]) + offset;
        ForEachScore<kRow>(scores, [&](float& score, int k) {
          if (k < seen && __ldg(sees + k) == 0) score = p_.masked_score;
        });
      } else {
        const float* terms = static_cast<const float*>(at_.inputs[3 + i]) + offset;
        ForEachScore<kRow>(scores, [&](float& score, int k) {
          if (k < seen) score += __ldg(terms + k);
        });
      }
    }
    ForEachScore<kRow>(scores, [&](float& score, int k) { score = k < seen ? score : -INFINITY; });
  }

  template <class Combine>
  static __device__ float AcrossGroup(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, Math::kMemberStep));
    return combine(value, __shfl_xor_sync(kWholeWarp, value, 2 * Math::kMemberStep));
  }

  // Turns a row's scores into weights that are not yet divided by their sum.
  template <int kRow>
  __device__ void Weigh(int64_t key, Scores& scores) {
    Mask<kRow>(key, scores);
    // The maximum drops a NaN, which still reaches the sum.
    float highest = highest_[kRow];
    ForEachScore<kRow>(scores, [&](float score, int) { highest = fmaxf(highest, score); });
    highest = AcrossGroup(highest, [](float a, float b) { return fmaxf(a, b); });
    const float base = highest == -INFINITY ? 0 : highest;  // All keys so far are hidden.
    const float shrink = expf(highest_[kRow] - base);
    highest_[kRow] = highest;
    float sum = 0;
    ForEachScore<kRow>(scores, [&](float& score, int) { sum += score = expf(score - base); });
    sums_[kRow] = fmaf(sums_[kRow], shrink, sum);
#pragma unroll
    for (int n = 0; n < kSize / 4; ++n) y_[n / 2][2 * kRow + n % 2] *= shrink;
  }

  template <int kRow>
  __device__ void Store() const {
    const float sum = AcrossGroup(sums_[kRow], [](float a, float b) { return a + b; });
    if (query(kRow) >= p_.queries) return;
    const bool is_zero = p_.nan_to_zero && !(sum > 0);
    const float scale = 1 / sum;
    WithType(at_.dtype, [&]<class T>(T*) {
      T* const y = static_cast<T*>(at_.y) + AttentionProblem::Offset(p_.y, head_, query(kRow));
#pragma unroll
      for (int n = 0; n < kSize / 4; ++n) {
        const int column = Math::Column(n / 2, n % 2);
        if (column < p_.width) y[column] = is_zero ? 0 : y_[n / 2][2 * kRow + n % 2] * scale;
      }
    });
  }

  const AttentionProblem& p_;
  const Addresses& at_;
  const AttentionProblem::Leading head_;
  const int64_t first_;
  float highest_[2] = {-INFINITY, -INFINITY};
  float sums_[2] = {};
  Piece y_[kSize / 8] = {};
};

template <int kSize, bool kIsExact>
__global__ void __launch_bounds__(kThreads)
    Attend(const __grid_constant__ AttentionProblem p, const __grid_constant__ Addresses at,
           int64_t blocks) {
  extern __shared__ float4 shared[];
  // A head's last queries come first, since under a causal mask they have the most to do.
  for (int64_t item = blockIdx.x; item < p.heads() * blocks; item += gridDim.x) {
    Queries<kSize, std::conditional_t<kIsExact, Exact, TensorCores>>(
        p, at, item / blocks, (blocks - 1 - item % blocks) * kBlockQueries)
        .Run(reinterpret_cast<float*>(shared));
  }
}

template <int kSize>
Kernel PrepareOfSize(const KernelSetup& setup, const AttentionProblem& p) {
  const DType dtype = setup.input(0).dtype;
  const bool is_exact = dtype == DType::kFloat32 && setup.precision() == Precision::kFp32;
  const auto attend = is_exact ? Attend<kSize, true> : Attend<kSize, false>;
  Check(cudaFuncSetAttribute(attend, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Tiles<kSize>::kBytes),
        "reserve shared memory");
  return [=, blocks = DivideUp(p.queries, kBlockQueries)](const KernelCall& call) {
    Addresses at = {dtype, {}, call.outputs[0]};
    std::copy_n(call.inputs, 3 + p.num_masks, at.inputs);
    attend<<<BlocksFor(p.heads() * blocks, 1), kThreads, Tiles<kSize>::kBytes, call.stream>>>(
        p, at, blocks);
    CheckLaunch();
  };
}

Kernel PrepareAttention(KernelSetup& setup) {
  const AttentionProblem p(setup);
  const int64_t size = std::max(p.depth, p.width);
  if (size <= 32) return PrepareOfSize<32>(setup, p);
  if (size <= 64) return PrepareOfSize<64>(setup, p);
  return PrepareOfSize<AttentionProblem::kWidestHeadOnGpu>(setup, p);
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(attention, registry) {
  registry.AddKernel("_Attention", DeviceType::kCuda, cuda::PrepareAttention);
}

}  // namespace doppio
