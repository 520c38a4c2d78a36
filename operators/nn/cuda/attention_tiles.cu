// A block takes 64 queries of one head past the keys, a tile at a time. It keeps each query's
// highest score and sum so far, and rescales its result when the highest rises, so no score is
// stored.

#include <cuda_pipeline.h>

#include <cmath>
#include <cstdint>

#include "doppio/operators/nn/cuda/attention.h"
#include "doppio/operators/nn/cuda/attention_products.cuh"

namespace doppio::cuda {
namespace {

constexpr int kTileThreads = 128;
constexpr int kWarpQueries = 16;
constexpr int kBlockQueries = kTileThreads / kWarp * kWarpQueries;
static_assert(kTileKeys == kBlockQueries, "one function loads both");

// The work of one thread. Heads of more than kSize features are taken in slabs: the scores add up
// those of the depth, and each of the width has a block of its own. A plain problem has no more,
// and has whole vectors.
template <class Math, int kSize, bool kIsPlain>
class Queries {
  using Operand = AttentionProblem::Operand;
  using T = typename Math::Element;
  static constexpr int kPitch = kPitchOf<T, kSize>;
  static constexpr int kVector = 16 / sizeof(T);

 public:
  static constexpr int kTileElements = kTileKeys * kPitch;

  __device__ Queries(const GpuAttention& p, const AttentionOperands& at, unsigned head, int first,
                     int slab)
      : p_(p), at_(at), head_(p.HeadOf(head)), first_(first), slab_(slab) {}

  __device__ void Run(T* tiles) {
    const int last = min(first_ + kBlockQueries, queries_) - 1;
    const int seen = p_.KeysSeenBy(last);
    const AttentionProblem::Keys band = p_.BandOf(first_, last);
    clear_begin_ = p_.BandOf(last, last).begin;
    clear_end_ = min(p_.BandOf(first_, first_).end, p_.KeysSeenBy(first_));
    int begin = band.begin / kTileKeys * kTileKeys;
    int end = min(static_cast<int>(band.end), seen);
    for (;; begin = 0, end = seen) {
      Pass(begin, end, tiles);
      if (end - begin == seen ||
          !__syncthreads_or(has_work() && p_.NeedsAllKeys(fminf(highest_[0], highest_[1]))))
        break;
    }
    Store<0>();
    Store<1>();
  }

 private:
  static __device__ int warp_start() { return threadIdx.x / kWarp * kWarpQueries; }
  __device__ bool has_work() const { return first_ + warp_start() < queries_; }
  __device__ int query(int row) const { return first_ + warp_start() + Math::group() + 8 * row; }

  template <class Element = T>
  __device__ const Element* MatrixOf(const void* address, const Operand& operand) const {
    return static_cast<const Element*>(address) + p_.OffsetOfHead(operand, head_);
  }

  // The values arrive while the scores are worked out, and the next keys while the values are
  // mixed.
  __device__ void Pass(int begin, int end, T* queries) {
    T* const keys = queries + kTileElements;
    T* const values = keys + kTileElements;
    const T* const k = MatrixOf(at_.inputs[1], p_.k);
    const T* const v = MatrixOf(at_.inputs[2], p_.v);
    highest_[0] = highest_[1] = -INFINITY;
    sums_[0] = sums_[1] = 0;
#pragma unroll
    for (int n = 0; n < kSize / 2; ++n) y_[n / 4][n % 4] = 0;
    const auto load_factors = [&](int key, int column, bool with_queries) {
      if (key >= end) return;
      if (with_queries)
        Load(MatrixOf(at_.inputs[0], p_.q), p_.q, first_, queries_, column, p_.depth, queries);
      Load(k, p_.k, key, end, column, p_.depth, keys);
    };
    load_factors(begin, 0, true);
    for (int key = begin; key < end; key += kTileKeys) {
      AwaitTiles();
      Load(v, p_.v, key, end, slab_, p_.width, values);
      Scores scores = {};
      for (int column = kSize;; column += kSize) {
        Math::template Score<kSize>(queries + warp_start() * kPitch, keys, scores);
        if (kIsPlain || column >= p_.depth) break;
        __syncthreads();
        load_factors(key, column, true);
        AwaitTiles();
      }
      Mask(key, scores);
      Weigh<0>(scores);
      Weigh<1>(scores);
      AwaitTiles();
      load_factors(key + kTileKeys, 0, !kIsPlain && p_.depth > kSize);
#pragma unroll
      for (int n = 0; n < kPieces; n += 4 / sizeof(T)) {
        if constexpr (sizeof(T) == 4)
          Math::template Mix<kSize>(scores[n], values + n * 8 * kPitch, y_);
        if constexpr (sizeof(T) == 2)
          Math::template Mix<kSize>(scores[n], scores[n + 1], values + n * 8 * kPitch, y_);
      }
    }
  }

  static __device__ void AwaitTiles() {
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  // Starts to load the matrix from this row and column on. Past its ends, the tile gets zeros.
  __device__ void Load(const T* matrix, const Operand& operand, int first, int rows,
                       int first_column, int columns, T* tile) const {
    if (!kIsPlain && !p_.has_whole_vectors) {
#pragma unroll 4
      for (int i = threadIdx.x; i < kTileKeys * kSize; i += kTileThreads) {
        const int row = first + i / kSize;
        const int column = first_column + i % kSize;
        tile[i / kSize * kPitch + i % kSize] =
            row < rows && column < columns ? matrix[row * operand.row + column * operand.column]
                                           : T{};
      }
      return;
    }
    constexpr int kRowsAtOnce = kTileThreads * kVector / kSize;
    const int row = threadIdx.x * kVector / kSize;
    const int column = threadIdx.x * kVector % kSize;
    const int left = first_column + column < columns ? rows - first - row : 0;
    const T* from = matrix + (first + row) * operand.row + (first_column + column);
#pragma unroll
    for (int r = 0; r < kTileKeys; r += kRowsAtOnce, from += kRowsAtOnce * operand.row) {
      T* const to = tile + (row + r) * kPitch + column;
#if __CUDA_ARCH__ >= 800
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       static_cast<unsigned>(__cvta_generic_to_shared(to))),
                   "l"(r < left ? from : matrix), "r"(r < left ? 16 : 0)
                   : "memory");
#else
      *reinterpret_cast<uint4*>(to) = r < left ? *reinterpret_cast<const uint4*>(from) : uint4{};
#endif
    }
  }

  // Calls `function(score, row, key)` for each of the thread's scores, with keys counted from its
  // first.
  template <class Function>
  static __device__ void ForEachScore(Scores& scores, Function function) {
#pragma unroll
    for (int n = 0; n < 4 * kPieces; ++n)
      function(scores[n / 4][n % 4], n % 4 / 2, n / 4 * 8 + n % 2);
  }

  __device__ void Mask(int tile_key, Scores& scores) const {
    const int key = tile_key + 2 * Math::member();
    const int rows[] = {min(query(0), queries_ - 1), min(query(1), queries_ - 1)};
    ForEachScore(scores, [&](float& score, int, int) { score *= p_.scale; });
#pragma unroll 1
    for (int i = 0; i < p_.num_masks; ++i) {
      const int last = static_cast<int>(p_.keys) - 1 - key;
      const auto apply = [&]<class Term>(const Term* address, auto masked) {
        const Term* const mask = MatrixOf<Term>(address, p_.masks[i]) + key;
        const auto apply_to = [&](int row, int end_row) {
          const Term* const terms = mask + rows[row] * p_.masks[i].row;
#pragma unroll
          for (int n = 0; n < 2 * kPieces; ++n) {
            const int k = n / 2 * 8 + n % 2;
            const Term term = k <= last ? terms[k] : Term{};
            for (int r = row; r < end_row; ++r) masked(scores[n / 2][n % 2 + 2 * r], term);
          }
        };
        if (p_.masks[i].row == 0) return apply_to(0, 2);
        apply_to(0, 1);
        apply_to(1, 2);
      };
      if (p_.masks[i].is_bool) {
        apply(static_cast<const uint8_t*>(at_.inputs[3 + i]),
              [&](float& score, uint8_t sees) { score = sees != 0 ? score : p_.masked_score; });
      } else if (sizeof(T) < sizeof(float) && p_.masks[i].is_float32) {
        apply(static_cast<const float*>(at_.inputs[3 + i]),
              [](float& score, float term) { score += term; });
      } else {
        apply(static_cast<const T*>(at_.inputs[3 + i]),
              [](float& score, T term) { score += static_cast<float>(term); });
      }
    }
    if (tile_key >= clear_begin_ && tile_key + kTileKeys <= clear_end_) return;
    int begin[2];
    int end[2];
    int seen[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto place = [&](int64_t of) { return static_cast<int>(of) - key; };
      const AttentionProblem::Keys band = p_.BandOf(rows[row], rows[row]);
      begin[row] = place(band.begin);
      end[row] = place(band.end);
      seen[row] = place(p_.KeysSeenBy(rows[row]));
    }
    ForEachScore(scores, [&](float& score, int row, int k) {
      score = k >= seen[row]                    ? -INFINITY
              : k < begin[row] || k >= end[row] ? p_.masked_score
                                                : score;
    });
  }

  template <class Combine>
  static __device__ float AcrossGroup(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, Math::kMemberStep));
    return combine(value, __shfl_xor_sync(kWholeWarp, value, 2 * Math::kMemberStep));
  }

  // A weight that is about to be rounded to 11 bits needs no more.
  static __device__ float Exp(float x) {
    if constexpr (std::is_same_v<Math, Exact>) return expf(x);
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504F));
    return x;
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
    const float shrink = Exp(highest_[kRow] - base);
    highest_[kRow] = highest;
    float sum = 0;
    ForEachScore(scores, [&](float& score, int row, int) {
      if (row == kRow) sum += score = Exp(score - base);
    });
    sums_[kRow] = fmaf(sums_[kRow], shrink, sum);
#pragma unroll
    for (int n = 0; n < kSize / 4; ++n) y_[n / 2][2 * kRow + n % 2] *= shrink;
  }

  template <int kRow>
  __device__ void Store() const {
    struct alignas(2 * sizeof(T)) Two {
      T at[2];
    };
    const float sum = AcrossGroup(sums_[kRow], [](float a, float b) { return a + b; });
    if (query(kRow) >= queries_) return;
    const bool is_zero = p_.nan_to_zero && !(sum > 0);
    const float scale = 1 / sum;
    T* const y =
        static_cast<T*>(at_.y) + p_.OffsetOfHead(p_.y, head_) + query(kRow) * p_.y.row + slab_;
    const int width = static_cast<int>(p_.width) - slab_;
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) {
      const int column = Math::Column(n, 0);
      const Two two = {{static_cast<T>(is_zero ? 0 : y_[n][2 * kRow] * scale),
                        static_cast<T>(is_zero ? 0 : y_[n][2 * kRow + 1] * scale)}};
      if (column >= width) continue;
      if (kIsPlain || p_.has_whole_vectors) {
        *reinterpret_cast<Two*>(y + column) = two;
      } else {
        y[column] = two.at[0];
        if (column + 1 < width) y[column + 1] = two.at[1];
      }
    }
  }

  const GpuAttention& p_;
  const AttentionOperands& at_;
  const GpuAttention::Head head_;
  const int queries_ = p_.queries;
  const int first_;
  const int slab_;  // Its first column.
  // All the block's queries see the keys between these.
  int clear_begin_;
  int clear_end_;
  float highest_[2];
  float sums_[2];
  Piece y_[kSize / 8];
};

template <class Math, int kSize, bool kIsPlain>
__global__ void __launch_bounds__(kTileThreads, kSize > 128 || !kIsPlain ? 2
                                                : kSize > 64             ? 3
                                                                         : 4)
    AttendTiles(const __grid_constant__ GpuAttention p,
                const __grid_constant__ AttentionOperands at, unsigned blocks, unsigned slabs) {
  extern __shared__ uint4 tiles[];
  const unsigned item = blockIdx.x / slabs;
  // A head's last queries come first, since under a causal mask they have the most to do.
  Queries<Math, kSize, kIsPlain> queries(p, at, item / blocks,
                                         (blocks - 1 - item % blocks) * kBlockQueries,
                                         blockIdx.x % slabs * kSize);
  WaitForEarlierKernels();
  queries.Run(reinterpret_cast<typename Math::Element*>(tiles));
}

template <class Math, int kSize>
constexpr size_t kTileBytes = 3 * kTileKeys * (kSize * sizeof(typename Math::Element) + 16);

template <class Math, int kSize, bool kIsPlain>
Attend InTilesOf(const GpuAttention& p) {
  return [p, blocks = DivideUp(p.queries, kBlockQueries), slabs = DivideUp(p.width, kSize),
          launch = EarlyLauncher(AttendTiles<Math, kSize, kIsPlain>, kTileBytes<Math, kSize>)](
             const AttentionOperands& at, CudaStream stream) {
    launch(p.heads() * blocks * slabs, kTileThreads, stream, p, at, blocks, slabs);
  };
}

// The narrowest tiles that hold a head, if the card has room for them.
template <class Math, int kSize = 32>
Attend InTiles(const GpuAttention& p) {
  constexpr int kFitsAnyCard = 256 / sizeof(typename Math::Element);
  if constexpr (kSize <= 2 * kFitsAnyCard) {
    if (p.has_whole_vectors && kTileBytes<Math, kSize> <= CurrentCard().shared_bytes) {
      return std::max(p.depth, p.width) <= kSize ? InTilesOf<Math, kSize, true>(p)
                                                 : InTiles<Math, 2 * kSize>(p);
    }
  }
  return InTilesOf<Math, kFitsAnyCard, false>(p);
}

}  // namespace

Attend AttendByTiles(const GpuAttention& p) {
  if (p.arithmetic.dtype == DType::kFloat16) return InTiles<HalfCores<__half>>(p);
  if (p.arithmetic.dtype == DType::kBFloat16) return InTiles<HalfCores<__nv_bfloat16>>(p);
  return p.arithmetic.precision == Precision::kFp32 ? InTiles<Exact>(p) : InTiles<Tf32Cores>(p);
}

}  // namespace doppio::cuda
