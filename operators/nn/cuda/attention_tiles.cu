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
// those of the depth, and each of the width has a block of its own.
template <class Math, int kSize>
class Queries {
  using Operand = AttentionProblem::Operand;
  using T = typename Math::Element;
  static constexpr int kPitch = kPitchOf<T, kSize>;
  static constexpr int kVector = 16 / sizeof(T);

 public:
  static constexpr int kTileElements = kTileKeys * kPitch;

  __device__ Queries(const GpuAttention& p, const AttentionOperands& at, unsigned head,
                     int64_t first, int slab)
      : p_(p), at_(at), head_(p.CoordinatesOf(head)), first_(first), slab_(slab) {}

  __device__ void Run(T* tiles) {
    const int64_t last = std::min(first_ + kBlockQueries, p_.queries) - 1;
    const int64_t seen = p_.KeysSeenBy(last);
    AttentionProblem::Keys keys = p_.BandOf(first_, last);
    keys = {keys.begin / kTileKeys * kTileKeys, std::min(keys.end, seen)};
    for (;; keys = {0, seen}) {
      Pass(keys, tiles);
      if (keys.end - keys.begin == seen ||
          !__syncthreads_or(has_work() && p_.NeedsAllKeys(fminf(highest_[0], highest_[1]))))
        break;
    }
    Store<0>();
    Store<1>();
  }

 private:
  static __device__ int warp_start() { return threadIdx.x / kWarp * kWarpQueries; }
  __device__ bool has_work() const { return first_ + warp_start() < p_.queries; }
  __device__ int64_t query(int row) const {
    return first_ + warp_start() + Math::group() + 8 * row;
  }

  // The values arrive while the scores are worked out, and the next keys while the values are
  // mixed.
  __device__ void Pass(AttentionProblem::Keys range, T* queries) {
    T* const keys = queries + kTileElements;
    T* const values = keys + kTileElements;
    highest_[0] = highest_[1] = -INFINITY;
    sums_[0] = sums_[1] = 0;
#pragma unroll
    for (int n = 0; n < kSize / 2; ++n) y_[n / 4][n % 4] = 0;
    const auto load_factors = [&](int64_t key, int column, bool with_queries) {
      if (key >= range.end) return;
      if (with_queries) Load(0, p_.q, first_, p_.queries, column, p_.depth, queries);
      Load(1, p_.k, key, range.end, column, p_.depth, keys);
    };
    load_factors(range.begin, 0, true);
    for (int64_t key = range.begin; key < range.end; key += kTileKeys) {
      AwaitTiles();
      Load(2, p_.v, key, range.end, slab_, p_.width, values);
      Scores scores = {};
      for (int column = kSize;; column += kSize) {
        if (has_work()) Math::template Score<kSize>(queries + warp_start() * kPitch, keys, scores);
        if (column >= p_.depth) break;
        __syncthreads();
        load_factors(key, column, true);
        AwaitTiles();
      }
      AwaitTiles();
      load_factors(key + kTileKeys, 0, p_.depth > kSize);
      if (!has_work()) continue;
      Mask(key, scores);
      Weigh<0>(scores);
      Weigh<1>(scores);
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
  __device__ void Load(int input, const Operand& operand, int64_t first, int64_t rows,
                       int first_column, int64_t columns, T* tile) const {
    const T* const corner = static_cast<const T*>(at_.inputs[input]) +
                            AttentionProblem::Offset(operand, head_, first) +
                            first_column * operand.column;
    const int height = std::min<int64_t>(rows - first, +kTileKeys);
    if (!p_.has_whole_vectors) {
#pragma unroll 4
      for (int i = threadIdx.x; i < kTileKeys * kSize; i += kTileThreads) {
        const int row = i / kSize;
        const int column = i % kSize;
        const bool is_inside = row < height && first_column + column < columns;
        tile[row * kPitch + column] =
            is_inside ? corner[row * operand.row + column * operand.column] : T{};
      }
      return;
    }
    constexpr int kRowsAtOnce = kTileThreads * kVector / kSize;
    const int row = threadIdx.x * kVector / kSize;
    const int column = threadIdx.x * kVector % kSize;
    const int left = first_column + column < columns ? height - row : 0;
    const T* from = corner + row * operand.row + column;
#pragma unroll
    for (int r = 0; r < kTileKeys; r += kRowsAtOnce, from += kRowsAtOnce * operand.row) {
      T* const to = tile + (row + r) * kPitch + column;
      if (r < left) __pipeline_memcpy_async(to, from, 16);
      if (r >= left) *reinterpret_cast<uint4*>(to) = {};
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

  __device__ void Mask(int64_t tile_key, Scores& scores) const {
    const int64_t key = tile_key + 2 * Math::member();
    const int64_t rows[] = {std::min(query(0), p_.queries - 1), std::min(query(1), p_.queries - 1)};
    ForEachScore(scores, [&](float& score, int, int) { score *= p_.scale; });
#pragma unroll 1
    for (int i = 0; i < p_.num_masks; ++i) {
      const int last = std::min<int64_t>(p_.keys - 1 - key, +kTileKeys);
      const auto apply = [&]<class Term>(const Term* mask, auto masked) {
        const Term* const upper =
            mask + AttentionProblem::Offset(p_.masks[i], head_, rows[0]) + key;
        const int64_t apart = (rows[1] - rows[0]) * p_.masks[i].row;
#pragma unroll
        for (int n = 0; n < 2 * kPieces; ++n) {
          const int k = n / 2 * 8 + n % 2;
          const Term term = k <= last ? upper[k] : Term{};
          masked(scores[n / 2][n % 2], term);
          masked(scores[n / 2][n % 2 + 2], apart != 0 && k <= last ? upper[apart + k] : term);
        }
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
    // Most tiles lie within what all the block's queries see.
    const int64_t last_query = first_ + kBlockQueries - 1;
    if (tile_key >= p_.BandOf(std::min(last_query, p_.queries - 1), last_query).begin &&
        tile_key + kTileKeys <= std::min(p_.BandOf(first_, first_).end, p_.KeysSeenBy(first_)))
      return;
    int begin[2];
    int end[2];
    int seen[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto place = [&](int64_t of) { return std::clamp<int64_t>(of - key, 0, +kTileKeys); };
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
    if (query(kRow) >= p_.queries) return;
    const bool is_zero = p_.nan_to_zero && !(sum > 0);
    const float scale = 1 / sum;
    T* const y =
        static_cast<T*>(at_.y) + AttentionProblem::Offset(p_.y, head_, query(kRow)) + slab_;
    const int width = std::min<int64_t>(p_.width - slab_, +kSize);
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) {
      const int column = Math::Column(n, 0);
      const Two two = {{static_cast<T>(is_zero ? 0 : y_[n][2 * kRow] * scale),
                        static_cast<T>(is_zero ? 0 : y_[n][2 * kRow + 1] * scale)}};
      if (column >= width) continue;
      if (p_.has_whole_vectors) {
        *reinterpret_cast<Two*>(y + column) = two;
      } else {
        y[column] = two.at[0];
        if (column + 1 < width) y[column + 1] = two.at[1];
      }
    }
  }

  const GpuAttention& p_;
  const AttentionOperands& at_;
  const AttentionProblem::Leading head_;
  const int64_t first_;
  const int slab_;  // Its first column.
  float highest_[2];
  float sums_[2];
  Piece y_[kSize / 8];
};

template <class Math, int kSize>
__global__ void __launch_bounds__(kTileThreads, kSize <= 64 ? 4 : 2)
    AttendTiles(const __grid_constant__ GpuAttention p,
                const __grid_constant__ AttentionOperands at, unsigned blocks, unsigned slabs) {
  extern __shared__ uint4 tiles[];
  const unsigned item = blockIdx.x / slabs;
  // A head's last queries come first, since under a causal mask they have the most to do.
  Queries<Math, kSize> queries(p, at, item / blocks,
                               int64_t{blocks - 1 - item % blocks} * kBlockQueries,
                               blockIdx.x % slabs * kSize);
  WaitForEarlierKernels();
  queries.Run(reinterpret_cast<typename Math::Element*>(tiles));
}

// The narrowest tiles that hold a head, or else the widest that the card has room for.
template <class Math, int kSize = 32>
Attend InTiles(const GpuAttention& p) {
  using T = typename Math::Element;
  const auto bytes = [](int size) { return 3 * kTileKeys * (size * sizeof(T) + 16); };
  if constexpr (kSize * sizeof(T) < 512) {
    if (std::max(p.depth, p.width) > kSize && bytes(2 * kSize) <= CurrentCard().shared_bytes)
      return InTiles<Math, 2 * kSize>(p);
  }
  return [p, blocks = DivideUp(p.queries, kBlockQueries), slabs = DivideUp(p.width, kSize),
          launch = EarlyLauncher(AttendTiles<Math, kSize>, bytes(kSize))](
             const AttentionOperands& at, CudaStream stream) {
    launch(p.heads() * blocks * slabs, kTileThreads, stream, p, at, blocks, slabs);
  };
}

}  // namespace

Attend AttendByTiles(const GpuAttention& p) {
  if (p.arithmetic.dtype == DType::kFloat16) return InTiles<HalfCores<__half>>(p);
  if (p.arithmetic.dtype == DType::kBFloat16) return InTiles<HalfCores<__nv_bfloat16>>(p);
  return p.arithmetic.precision == Precision::kFp32 ? InTiles<Exact>(p) : InTiles<Tf32Cores>(p);
}

}  // namespace doppio::cuda
