// A block takes 64 queries of one head past the keys, a tile at a time. It keeps each query's
// highest score and sum so far, and rescales its result when the highest rises, so no score is
// stored.

#include <cuda_pipeline.h>

#include <cmath>
#include <cstdint>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/nn/attention.h"

namespace doppio {
namespace cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpQueries = 16;
constexpr int kBlockQueries = kThreads / kWarp * kWarpQueries;

constexpr int kTileKeys = 64;
static_assert(kTileKeys == kBlockQueries, "one function loads both");

// Of a tile, for heads of up to kSize features. The padding spreads rows over the memory banks.
template <int kSize>
constexpr int kPitchOf = kSize + 4;
template <int kSize>
constexpr int kTileElements = kTileKeys * kPitchOf<kSize>;

// A warp holds a matrix of 16 rows as tensor cores do. Each group of four threads has the rows
// `group` and `group + 8`. Of every eight columns, each member has two: elements 0 and 1 of a piece
// are in the upper row, and 2 and 3 in the lower.
using Piece = float[4];
constexpr int kPieces = kTileKeys / 8;
using Scores = Piece[kPieces];

// Products in true float32. Neighbours read the same key, which shared memory serves fastest.
struct Exact {
  static constexpr int kMemberStep = 8;
  static __device__ int group() { return threadIdx.x % 8; }
  static __device__ int member() { return threadIdx.x % kWarp / 8; }
  // Of the result.
  static __device__ int Column(int piece, int side) {
    return piece / 2 * 16 + member() * 4 + piece % 2 * 2 + side;
  }

  template <int kSize>
  static __device__ void Score(const float* queries, const float* keys, Scores& scores) {
    constexpr int kPitch = kPitchOf<kSize>;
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
#pragma unroll
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const float rows[] = {__shfl_sync(kWholeWarp, weights[e], group() + holder * 8),
                              __shfl_sync(kWholeWarp, weights[2 + e], group() + holder * 8)};
#pragma unroll
        for (int n = 0; n < kSize / 8; n += 2) {
          const float4 value = Four(values + (2 * holder + e) * kPitchOf<kSize> + Column(n, 0));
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

  template <int kSize>
  static __device__ void Score(const float* queries, const float* keys, Scores& scores) {
    constexpr int kPitch = kPitchOf<kSize>;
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
    constexpr int kPitch = kPitchOf<kSize>;
    const Piece rows = {weights[0], weights[2], weights[1], weights[3]};
    const float* value = values + 2 * member() * kPitch + group();
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) Multiply(rows, value[8 * n], value[8 * n + kPitch], y[n]);
  }

 private:
  static __device__ uint32_t Tf32(float x) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
  }

  static __device__ void Multiply(const Piece& a, float b0, float b1, Piece& sums) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(Tf32(a[0])), "r"(Tf32(a[1])), "r"(Tf32(a[2])), "r"(Tf32(a[3])), "r"(Tf32(b0)),
          "r"(Tf32(b1)));
  }
};
#else
using TensorCores = Exact;
#endif

struct Addresses {
  DType dtype;
  bool has_whole_vectors;  // Q, K and V are float32, and can be read 16 bytes at a time.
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
  static constexpr int kPitch = kPitchOf<kSize>;

 public:
  __device__ Queries(const AttentionProblem& p, const Addresses& at, int64_t head, int64_t first)
      : p_(p), at_(at), head_(p.CoordinatesOf(head)), first_(first) {}

  // The values arrive while the scores are worked out, and the next keys while the values are
  // mixed.
  __device__ void Run(float* queries) {
    float* const keys = queries + kTileElements<kSize>;
    float* const values = keys + kTileElements<kSize>;
    const bool has_work = first_ + warp_start() < p_.queries;
    const int64_t seen = p_.KeysSeenBy(std::min(first_ + kBlockQueries, p_.queries) - 1);
    Load(0, p_.q, first_, p_.queries, p_.depth, queries);
    Load(1, p_.k, 0, seen, p_.depth, keys);
    for (int64_t key = 0; key < seen; key += kTileKeys) {
      AwaitTiles();
      Load(2, p_.v, key, seen, p_.width, values);
      Scores scores = {};
      if (has_work) {
        Math::template Score<kSize>(queries + warp_start() * kPitch, keys, scores);
        Mask(key, scores);
        Weigh<0>(scores);
        Weigh<1>(scores);
      }
      AwaitTiles();
      Load(1, p_.k, key + kTileKeys, seen, p_.depth, keys);
      if (!has_work) continue;
#pragma unroll
      for (int n = 0; n < kPieces; ++n)
        Math::template Mix<kSize>(scores[n], values + n * 8 * kPitch, y_);
    }
    Store<0>();
    Store<1>();
    AwaitTiles();
  }

 private:
  static __device__ int warp_start() { return threadIdx.x / kWarp * kWarpQueries; }
  __device__ int64_t query(int row) const {
    return first_ + warp_start() + Math::group() + 8 * row;
  }

  static __device__ void AwaitTiles() {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  // Calls `copy(to, offset, is_inside)` for the thread's share of a tile, kCount elements at a
  // time. Outside the matrix the offset is that of some element inside, so that no load waits for a
  // branch.
  template <int kCount, class Copy>
  __device__ void ForEachPlace(const Operand& operand, int64_t first, int64_t rows, int64_t columns,
                               float* tile, Copy copy) const {
    constexpr int kRowsAtOnce = kThreads * kCount / kSize;
    const int row = threadIdx.x * kCount / kSize;
    const int column = threadIdx.x * kCount % kSize;
    const int left = column < columns ? std::min<int64_t>(rows - first, +kTileKeys) - row : 0;
    const int64_t corner = AttentionProblem::Offset(operand, head_, first);
    int64_t offset = corner + row * operand.row + column * operand.column;
#pragma unroll 16
    for (int r = 0; r < kTileKeys; r += kRowsAtOnce, offset += kRowsAtOnce * operand.row)
      copy(tile + (row + r) * kPitch + column, r < left ? offset : corner, r < left);
  }

  // Starts to load the rows from `first` on. Past the matrix, the tile gets zeros.
  __device__ void Load(int input, const Operand& operand, int64_t first, int64_t rows,
                       int64_t columns, float* tile) const {
    if (first >= rows) return;
    if (at_.has_whole_vectors) {
      const auto* from = static_cast<const float*>(at_.inputs[input]);
      return ForEachPlace<4>(operand, first, rows, columns, tile,
                             [&](float* to, int64_t offset, bool is_inside) {
                               if (is_inside) __pipeline_memcpy_async(to, from + offset, 16);
                               if (!is_inside) *reinterpret_cast<float4*>(to) = {};
                             });
    }
    WithType(at_.dtype, [&]<class T>(T*) {
      const auto* from = static_cast<const T*>(at_.inputs[input]);
      ForEachPlace<1>(operand, first, rows, columns, tile,
                      [&](float* to, int64_t offset, bool is_inside) {
                        const float element = static_cast<float>(__ldg(from + offset));
                        *to = is_inside ? element : 0;
                      });
    });
  }

  // Calls `function(score, row, key)` for each of the thread's scores, with keys counted from its
  // first.
  template <class Function>
  static __device__ void ForEachScore(Scores& scores, Function function) {
#pragma unroll
    for (int n = 0; n < 4 * kPieces; ++n)
      function(scores[n / 4][n % 4], n % 4 / 2, n / 4 * 8 + n % 2);
  }

  __device__ void Mask(int64_t tile_key, Scores& scores) const {
    const int64_t key = tile_key + 2 * Math::member();
    const int64_t rows[] = {std::min(query(0), p_.queries - 1), std::min(query(1), p_.queries - 1)};
    const int last = std::min<int64_t>(p_.keys - 1 - key, +kTileKeys);
    ForEachScore(scores, [&](float& score, int, int) { score *= p_.scale; });
#pragma unroll 1
    for (int i = 0; i < p_.num_masks; ++i) {
      const auto apply = [&]<class T>(const T* mask, auto masked) {
        const T* const starts[] = {
            mask + AttentionProblem::Offset(p_.masks[i], head_, rows[0]) + key,
            mask + AttentionProblem::Offset(p_.masks[i], head_, rows[1]) + key};
        ForEachScore(scores, [&](float& score, int row, int k) {
          score = masked(score, __ldg(starts[row] + min(k, last)));
        });
      };
      if (p_.masks[i].is_bool) {
        apply(static_cast<const uint8_t*>(at_.inputs[3 + i]),
              [&](float score, uint8_t sees) { return sees != 0 ? score : p_.masked_score; });
      } else {
        apply(static_cast<const float*>(at_.inputs[3 + i]),
              [](float score, float term) { return score + term; });
      }
    }
    const auto seen_by = [&](int row) {
      return static_cast<int>(std::clamp<int64_t>(p_.KeysSeenBy(rows[row]) - key, 0, +kTileKeys));
    };
    const int seen[] = {seen_by(0), seen_by(1)};
    ForEachScore(scores,
                 [&](float& score, int row, int k) { score = k < seen[row] ? score : -INFINITY; });
  }

  template <class Combine>
  static __device__ float AcrossGroup(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, Math::kMemberStep));
    return combine(value, __shfl_xor_sync(kWholeWarp, value, 2 * Math::kMemberStep));
  }

  // Turns a row's scores into weights that are not yet divided by their sum.
  template <int kRow>
  __device__ void Weigh(Scores& scores) {
    // The maximum drops a NaN, which still reaches the sum.
    float highest = highest_[kRow];
    ForEachScore(scores, [&](float score, int row, int) {
      if (row == kRow) highest = fmaxf(highest, score);
    });
    highest = AcrossGroup(highest, [](float a, float b) { return fmaxf(a, b); });
    const float base = highest == -INFINITY ? 0 : highest;  // All keys so far are hidden.
    const float shrink = expf(highest_[kRow] - base);
    highest_[kRow] = highest;
    float sum = 0;
    ForEachScore(scores, [&](float& score, int row, int) {
      if (row == kRow) sum += score = expf(score - base);
    });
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

bool HasWholeVectors(const KernelSetup& setup, const AttentionProblem& p) {
  const auto is_aligned = [](const AttentionProblem::Operand& operand) {
    const auto& [a, b, c] = operand.leading;
    return operand.column == 1 && (a | b | c | operand.row) % 4 == 0;
  };
  return setup.input(0).dtype == DType::kFloat32 && setup.alignment() >= sizeof(float4) &&
         (p.depth | p.width) % 4 == 0 && is_aligned(p.q) && is_aligned(p.k) && is_aligned(p.v);
}

template <int kSize>
Kernel PrepareOfSize(const KernelSetup& setup, const AttentionProblem& p) {
  constexpr size_t kSharedBytes = 3 * kTileElements<kSize> * sizeof(float);
  const DType dtype = setup.input(0).dtype;
  const bool has_whole_vectors = HasWholeVectors(setup, p);
  const bool is_exact = dtype == DType::kFloat32 && setup.precision() == Precision::kFp32;
  const auto attend = is_exact ? Attend<kSize, true> : Attend<kSize, false>;
  Check(cudaFuncSetAttribute(attend, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
        "reserve shared memory");
  return [=, blocks = DivideUp(p.queries, kBlockQueries)](const KernelCall& call) {
    Addresses at = {dtype, has_whole_vectors, {}, call.outputs[0]};
    std::copy_n(call.inputs, 3 + p.num_masks, at.inputs);
    attend<<<BlocksFor(p.heads() * blocks, 1), kThreads, kSharedBytes, call.stream>>>(p, at,
                                                                                      blocks);
    CheckLaunch();
  };
}

Kernel PrepareAttention(KernelSetup& setup) {
  const AttentionProblem p(setup);
  const int64_t size = std::max(p.depth, p.width);
  if (size <= 32) return PrepareOfSize<32>(setup, p);
  return PrepareOfSize<AttentionProblem::kWidestHeadOnGpu>(setup, p);
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(attention, registry) {
  registry.AddKernel("_Attention", DeviceType::kCuda, cuda::PrepareAttention);
}

}  // namespace doppio
