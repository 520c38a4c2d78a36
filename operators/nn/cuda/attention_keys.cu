// Attention for a few queries, at the speed of memory. The threads of a block share the keys, a
// chunk at a time. Blocks share a long cache, and the last to finish combines their results.

#include <cmath>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/nn/cuda/attention.h"

namespace doppio::cuda {
namespace {

constexpr int kChunkKeys = 512;  // And threads.
constexpr int kChunkWarps = kChunkKeys / kWarp;
constexpr int kMostSplits = 64;

struct Sharing {
  int lanes;   // That hold a vector each of one key, or of one slab of its value.
  int slabs;   // Of the width.
  int groups;  // Of a head's queries.
  int splits;  // Of the keys.
  AttentionProblem::Keys keys;
};

// A plain problem has whole vectors, and heads of no more than a slab.
template <class T, int kQueries, bool kIsPlain>
class KeyShare {
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kAhead = kIsPlain ? 8 : 1;  // Loads that a thread has under way.
  struct alignas(16) Vector {
    T at[kVector];
  };

 public:
  static constexpr int kSlab = kWarp * kVector;
  // What a split has for one query.
  struct Partial {
    float y[kSlab];
    float highest;
    float sum;
  };

  __device__ KeyShare(const GpuAttention& p, const AttentionOperands& at, const Sharing& sharing)
      : p_(p), at_(at), s_(sharing) {
#pragma unroll
    for (float& highest : highest_) highest = -INFINITY;
  }

  // Starts the first keys and values on their way to the second-level cache.
  __device__ void Prefetch() const {
    const int key = s_.keys.begin + split_ * kChunkKeys + threadIdx.x;
    if (!kIsPlain || key >= s_.keys.end) return;
    Prefetch(keys_ + key * p_.k.row, p_.depth);
    Prefetch(values_ + key * p_.v.row, p_.width);
  }

  __device__ void Run() {
    __shared__ float scores[kQueries][kChunkKeys];
    const int end = s_.keys.end;
#pragma unroll 1
    for (int first = s_.keys.begin + split_ * kChunkKeys; first < end;
         first += s_.splits * kChunkKeys) {
      const int count = min(end - first, +kChunkKeys);
      const T* const values = values_ + first * p_.v.row;
      // With one query there are registers for the first values too.
      Vector held[kAhead];
      if (kIsPlain && static_cast<int>(threadIdx.x) < count)
        Prefetch(values + threadIdx.x * p_.v.row, p_.width);
      if (kQueries == 1)
        Load(values, p_.v, slot_, count, slab_start_ + lane_ * kVector, p_.width, held);
      Score(keys_ + first * p_.k.row, count, scores);
      __syncthreads();
      Weigh(first, count, scores);
      __syncthreads();
      Mix(values, count, scores, held);
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i) Total(i);
    if (s_.splits > 1 && IsLastSplit()) CombineSplits();
  }

 private:
  __device__ int query(int i) const {
    return min(first_query_ + i, static_cast<int>(p_.queries) - 1);
  }

  __device__ const T* MatrixOf(int input, const AttentionProblem::Operand& operand) const {
    return static_cast<const T*>(at_.inputs[input]) + p_.OffsetOfHead(operand, head_);
  }

  static __device__ void Prefetch(const T* row, int columns) {
#pragma unroll 1
    for (int c = 0; c < columns; c += 128 / sizeof(T))
      asm volatile("prefetch.global.L2 [%0];" ::"l"(row + c));
  }

  // The vectors from `column` on of the rows that are the thread's turn, with zeros past the ends.
  template <int kCount>
  __device__ void Load(const T* rows, const AttentionProblem::Operand& operand, int first,
                       int count, int column, int columns, Vector (&vectors)[kCount]) const {
    const T* const start = rows + first * operand.row + column * operand.column;
    const int64_t step = slots_ * operand.row;
    const int left = column < columns ? count - first : 0;
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      if constexpr (kIsPlain) {
        const auto* from = reinterpret_cast<const uint4*>(start + u * step);
        reinterpret_cast<uint4&>(vectors[u]) = u * slots_ < left ? *from : uint4{};
      } else {
#pragma unroll
        for (int j = 0; j < kVector; ++j) {
          const bool is_inside = u * slots_ < left && column + j < columns;
          vectors[u].at[j] = is_inside ? start[u * step + j * operand.column] : T{};
        }
      }
    }
  }

  __device__ void Score(const T* keys, int count, float (*scores)[kChunkKeys]) const {
#pragma unroll 1
    for (int start = 0; start < (kIsPlain ? 1 : p_.depth); start += s_.lanes * kVector) {
      const int column = start + lane_ * kVector;
      Vector queries[kQueries][1];
#pragma unroll
      for (int i = 0; i < kQueries; ++i)
        Load(queries_ + query(i) * p_.q.row, p_.q, 0, 1, column, p_.depth, queries[i]);
#pragma unroll 1
      for (int key = 0; key < count; key += kAhead * slots_) {
        Vector held[kAhead];
        Load(keys, p_.k, key + slot_, count, column, p_.depth, held);
        float sums[kAhead * kQueries] = {};
#pragma unroll
        for (int n = 0; n < kAhead * kQueries * kVector; ++n) {
          const int i = n / kVector;
          sums[i] = fmaf(queries[i % kQueries][0].at[n % kVector],
                         held[i / kQueries].at[n % kVector], sums[i]);
        }
#pragma unroll 1
        for (int step = 1; step < s_.lanes; step *= 2) {
#pragma unroll
          for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, step);
        }
#pragma unroll
        for (int n = 0; n < kAhead * kQueries; ++n) {
          const int place = key + n / kQueries * slots_ + slot_;
          float* const score = scores[n % kQueries] + place;
          if (lane_ == 0 && place < count)
            *score = kIsPlain || start == 0 ? sums[n] : *score + sums[n];
        }
      }
    }
  }

  __device__ float Masked(float score, int row, int key) const {
    score *= p_.scale;
#pragma unroll 1
    for (int i = 0; i < p_.num_masks; ++i) {
      const int64_t place = p_.OffsetOfHead(p_.masks[i], head_) + row * p_.masks[i].row + key;
      if (p_.masks[i].is_float32) {
        score += static_cast<const float*>(at_.inputs[3 + i])[place];
      } else if (!p_.masks[i].is_bool) {
        score += static_cast<float>(static_cast<const T*>(at_.inputs[3 + i])[place]);
      } else if (!static_cast<const bool*>(at_.inputs[3 + i])[place]) {
        score = p_.masked_score;
      }
    }
    const auto [begin, end] = p_.BandOf(row, row);
    return key >= p_.KeysSeenBy(row)   ? -INFINITY
           : key < begin || key >= end ? p_.masked_score
                                       : score;
  }

  // Each thread turns one key's scores into weights, which are not yet divided by their sum.
  __device__ void Weigh(int first, int count, float (*scores)[kChunkKeys]) {
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
      float& own = scores[i][threadIdx.x];
      const float score = static_cast<int>(threadIdx.x) < count
                              ? Masked(own, query(i), first + threadIdx.x)
                              : -INFINITY;
      // The maximum drops a NaN, which still reaches the sum.
      const float highest =
          AcrossRow(fmaxf(score, highest_[i]), [](float a, float b) { return fmaxf(a, b); });
      const float base = highest == -INFINITY ? 0 : highest;
      const float shrink = expf(highest_[i] - base);
      highest_[i] = highest;
      own = expf(score - base);
      sums_[i] = fmaf(sums_[i], shrink, own);
#pragma unroll
      for (float& y : y_[i]) y *= shrink;
    }
  }

  __device__ void Mix(const T* values, int count, float (*weights)[kChunkKeys],
                      Vector (&held)[kAhead]) {
#pragma unroll 1
    for (int key = slot_; key < count; key += kAhead * slots_) {
      if (kQueries > 1 || key != slot_)
        Load(values, p_.v, key, count, slab_start_ + lane_ * kVector, p_.width, held);
#pragma unroll
      for (int n = 0; n < kAhead * kQueries; ++n) {
        const int place = key + n / kQueries * slots_;
        const float weight = place < count ? weights[n % kQueries][place] : 0;
#pragma unroll
        for (int j = 0; j < kVector; ++j)
          y_[n % kQueries][j] = fmaf(weight, held[n / kQueries].at[j], y_[n % kQueries][j]);
      }
    }
  }

  __device__ Partial& PartialOf(int split, int i) const {
    return static_cast<Partial*>(at_.scratch)[(int64_t{item_} * s_.splits + split) * kQueries + i];
  }

  // Adds up what the block's threads have for one query.
  __device__ void Total(int i) {
    __shared__ float of_warp[kChunkWarps][kSlab];
#pragma unroll 1
    for (int step = s_.lanes; step < kWarp; step *= 2) {
#pragma unroll
      for (float& y : y_[i]) y += __shfl_xor_sync(kWholeWarp, y, step);
    }
    if (i > 0) __syncthreads();
#pragma unroll
    for (int j = 0; j < kVector; ++j)
      of_warp[threadIdx.x / kWarp][threadIdx.x % kWarp * kVector + j] = y_[i][j];
    const float sum = AcrossRow(sums_[i], [](float a, float b) { return a + b; });
    if (static_cast<int>(threadIdx.x) >= slab_width_) return;
    float y = 0;
#pragma unroll
    for (const float* of_one : of_warp) y += of_one[threadIdx.x];
    if (s_.splits == 1) return Store(i, y, sum);
    Partial& partial = PartialOf(split_, i);
    partial.y[threadIdx.x] = y;
    if (threadIdx.x > 0) return;
    partial.highest = highest_[i];
    partial.sum = sum;
  }

  // The counter wraps to zero as the last block passes.
  __device__ bool IsLastSplit() const {
    const unsigned last = s_.splits - 1;
    __threadfence();
    __syncthreads();
    const bool is_last =
        __syncthreads_or(threadIdx.x == 0 && atomicInc(at_.counters + item_, last) == last);
    __threadfence();
    return is_last;
  }

  __device__ void CombineSplits() const {
    if (static_cast<int>(threadIdx.x) >= slab_width_) return;
    for (int i = 0; i < kQueries; ++i) {
      float highest = -INFINITY;
#pragma unroll 8
      for (int split = 0; split < s_.splits; ++split)
        highest = fmaxf(highest, __ldcg(&PartialOf(split, i).highest));
      float y = 0;
      float sum = 0;
#pragma unroll 8
      for (int split = 0; split < s_.splits; ++split) {
        const Partial& partial = PartialOf(split, i);
        const float shrink = expf(__ldcg(&partial.highest) - (highest == -INFINITY ? 0 : highest));
        y = fmaf(__ldcg(partial.y + threadIdx.x), shrink, y);
        sum = fmaf(__ldcg(&partial.sum), shrink, sum);
      }
      Store(i, y, sum);
    }
  }

  __device__ void Store(int i, float y, float sum) const {
    if (first_query_ + i >= p_.queries) return;
    T* const row = static_cast<T*>(at_.y) + p_.OffsetOfHead(p_.y, head_) + query(i) * p_.y.row;
    row[slab_start_ + threadIdx.x] = p_.nan_to_zero && !(sum > 0) ? 0 : y / sum;
  }

  const GpuAttention& p_;
  const AttentionOperands& at_;
  const Sharing& s_;
  const int split_ = blockIdx.x % s_.splits;
  const unsigned item_ = blockIdx.x / s_.splits;
  const int slab_start_ = item_ % s_.slabs * kSlab;
  const int slab_width_ = min(static_cast<int>(p_.width) - slab_start_, +kSlab);
  const int first_query_ = item_ / s_.slabs % s_.groups * kQueries;
  const GpuAttention::Head head_ = p_.HeadOf(item_ / s_.slabs / s_.groups);
  const T* const queries_ = MatrixOf(0, p_.q);
  const T* const keys_ = MatrixOf(1, p_.k);
  const T* const values_ = MatrixOf(2, p_.v);
  const int lane_ = threadIdx.x % s_.lanes;
  const int slot_ = threadIdx.x / s_.lanes;
  const int slots_ = kChunkKeys / s_.lanes;
  float highest_[kQueries];
  float sums_[kQueries] = {};
  float y_[kQueries][kVector] = {};
};

template <class T, int kQueries, bool kIsPlain>
__global__ void __launch_bounds__(kChunkKeys, 1)
    AttendKeys(const __grid_constant__ GpuAttention p, const __grid_constant__ AttentionOperands at,
               const __grid_constant__ Sharing sharing) {
  KeyShare<T, kQueries, kIsPlain> share(p, at, sharing);
  share.Prefetch();
  WaitForEarlierKernels();
  share.Run();
}

template <class T, int kQueries, bool kIsPlain = true>
Attend InGroupsOf(const GpuAttention& p, Sharing sharing, KernelResources& resources) {
  using Share = KeyShare<T, kQueries, kIsPlain>;
  sharing.lanes = ThreadsFor(DivideUp(std::max(p.depth, p.width), Share::kSlab / kWarp), kWarp);
  sharing.slabs = DivideUp(p.width, Share::kSlab);
  sharing.groups = DivideUp(p.queries, kQueries);
  const int64_t items = p.heads() * sharing.groups * sharing.slabs;
  if (sharing.splits > 1) {
    resources.ReserveCounters(items);
    resources.ReserveScratch(items * sharing.splits * kQueries * sizeof(typename Share::Partial));
  }
  return [=, launch = EarlyLauncher(AttendKeys<T, kQueries, kIsPlain>)](const AttentionOperands& at,
                                                                        CudaStream stream) {
    launch(items * sharing.splits, kChunkKeys, stream, p, at, sharing);
  };
}

// Queries share a block's loads only if there are blocks enough. That changes no bit.
template <class T>
Attend ByKeysOf(const GpuAttention& p, KernelResources& resources) {
  const AttentionProblem::Keys keys =
      p.NeedsAllKeys(-INFINITY) ? AttentionProblem::Keys{0, p.keys} : p.BandOf(0, p.queries - 1);
  const int splits =
      std::clamp<int64_t>(DivideUp(keys.end - keys.begin, kChunkKeys), 1, kMostSplits);
  const Sharing sharing = {.splits = splits, .keys = keys};
  if (!p.has_whole_vectors || std::max(p.depth, p.width) > KeyShare<T, 1, true>::kSlab)
    return InGroupsOf<T, 1, false>(p, sharing, resources);
  return p.queries > 1 && p.heads() * p.queries * splits > CurrentCard().multiprocessors
             ? InGroupsOf<T, 4>(p, sharing, resources)
             : InGroupsOf<T, 1>(p, sharing, resources);
}

}  // namespace

Attend AttendByKeys(const GpuAttention& p, KernelResources& resources) {
  if (p.arithmetic.dtype == DType::kFloat16) return ByKeysOf<__half>(p, resources);
  if (p.arithmetic.dtype == DType::kBFloat16) return ByKeysOf<__nv_bfloat16>(p, resources);
  return ByKeysOf<float>(p, resources);
}

}  // namespace doppio::cuda
