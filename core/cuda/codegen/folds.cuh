// What a generated kernel with reductions adds to the prelude.
//
// A row's terms meet in one tree, neighbours first. From its leaves up, the levels are: a chunk,
// the near lanes of a warp, a thread's chunks, the far lanes of a block, the block's rounds, and
// the splits. Each but the last has a power of two of members, so how they are dealt changes no
// bit.

template <class Element>
struct SumOf {
  using T = Element;
  static INLINE T Combine(T a, T b) { return a + b; }
};

// Every lane must find the same extreme, so 0 and -0 are ordered.
template <class Element, bool kIsMax>
struct ExtremeOf {
  using T = Element;
  static INLINE T Combine(T a, T b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (T(0.5) != 0 && sizeof(T) == 4) {
      T extreme;
      if constexpr (kIsMax) asm("max.NaN.f32 %0, %1, %2;" : "=f"(extreme) : "f"(a), "f"(b));
      if constexpr (!kIsMax) asm("min.NaN.f32 %0, %1, %2;" : "=f"(extreme) : "f"(a), "f"(b));
      return extreme;
    }
#endif
    if (T(0.5) != 0 && a == 0 && b == 0) return kIsMax ? a + b : -(-a + -b);
    return kIsMax ? Max(a, b) : Min(a, b);
  }
};

// A thread's place in its block. Near lanes are adjacent, then come kept ones, then far ones.
struct Place {
  u32 near, kept, far;
  u32 kept_lanes, far_lanes;
};

// Publishes what the block has written. The counter wraps to zero as the last block passes.
INLINE bool IsLastToFinish(u32* counter, u32 blocks) {
  __shared__ bool is_last;
  __syncthreads();
  if (threadIdx.x == 0) {
    u32 earlier;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(blocks - 1)
                 : "memory");
    is_last = earlier == blocks - 1;
  }
  __syncthreads();
  return is_last;
}

#if __CUDA_ARCH__ >= 900
INLINE void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same shared variable of another block of the cluster.
template <class T>
INLINE const T* InBlock(const T* own, u32 block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(block));
  return own;
}
#endif

// One reduction, for the kRows rows that a thread has a part in.
template <class Operation, int kRows, int kNear>
struct Folder {
  using T = typename Operation::T;
  using Totals = Vector<T, kRows>;
  static constexpr int kAtOnce = sizeof(Totals) <= 16 ? 8 : sizeof(Totals) <= 32 ? 4 : 2;
  static constexpr int kMostFar = 32;
  static constexpr int kLevels = 8;  // So a block has at most 256 rounds.

  INLINE T operator[](int j) const { return total.lanes[j % kRows]; }

  INLINE Totals Nothing() const {
    Totals nothing;
    FOR(j, kRows) nothing.lanes[j] = identity;
    return nothing;
  }

  static INLINE Totals Combine(Totals a, const Totals& b) {
    FOR(j, kRows) a.lanes[j] = Operation::Combine(a.lanes[j], b.lanes[j]);
    return a;
  }

  // Of `part(i)` for each i from `first` on, and below `end`.
  template <int kCount, class Part>
  INLINE Totals Tree(const Part& part, u32 first, u32 end) const {
    if constexpr (kCount == 1) {
      Totals one = Nothing();
      if (first < end) one = part(first);
      return one;
    } else {
      const Totals low = Tree<kCount / 2>(part, first, end);
      if (kCount > kAtOnce && first + kCount / 2 >= end) return low;
      return Combine(low, Tree<kCount / 2>(part, first + kCount / 2, end));
    }
  }

  // While a lane has several parts, it keeps half of them and sends the others. So the bit of its
  // number that has just been folded tells which chunks it has, and is folded again in their turn.
  template <int kCount, int kDistance = 1, int kLeft = kNear>
  INLINE Totals AcrossLanes(Totals* parts) const {
    constexpr int kNext = 2 * kDistance < kNear ? 2 * kDistance : 1;
    if constexpr (kLeft == 1) {
      return Tree<kCount>([&](u32 i) { return parts[i]; }, 0, kCount);
    } else {
      const bool is_upper = (threadIdx.x & kDistance) != 0;
      FOR(i, (kCount + 1) / 2) FOR(j, kRows) {
        const T even = parts[2 * i].lanes[j];
        const T odd = parts[kCount == 1 ? 0 : 2 * i + 1].lanes[j];
        parts[i].lanes[j] = Operation::Combine(
            is_upper ? odd : even, __shfl_xor_sync(~0U, is_upper ? even : odd, kDistance));
      }
      return AcrossLanes < (kCount + 1) / 2, kNext, kCount == 1 ? kLeft / 2 : kLeft > (parts);
    }
  }

  // Folds a thread's terms with those of its near lanes, and shows that to the far ones.
  template <int kChunks, int kWidth>
  INLINE void Hand(const T (&terms)[kChunks][kWidth], const Place& at, Totals* handed) {
    Totals parts[kChunks];
    FOR(u, kChunks) {
      if constexpr (kRows == kWidth) {
        FOR(j, kRows) parts[u].lanes[j] = terms[u][j];
      } else {
        parts[u] = Tree<kWidth>([&](u32 j) { return Totals{{terms[u][j]}}; }, 0, kWidth);
      }
    }
    Show(AcrossLanes<kChunks>(parts), at, handed);
  }

  // The same for the splits' results, of which a thread takes `count` from `first` on.
  template <int kCount>
  INLINE void HandSplits(const Totals* partials, u32 first, u32 splits, const Place& at,
                         Totals* handed) {
    Totals part =
        Tree<kCount>([&](u32 i) { return partials[u64(i) * at.kept_lanes]; }, first, splits);
    Show(AcrossLanes<1>(&part), at, handed);
  }

  INLINE void Show(const Totals& part, const Place& at, Totals* handed) {
    total = part;
    if (at.far_lanes > 1 && at.near == 0) handed[threadIdx.x / kNear] = part;
  }

  // After a barrier. With the identity, a sum of negative zeros is 0 however it is padded.
  INLINE void Collect(const Place& at, const Totals* handed) {
    if (at.far_lanes > 1)
      total = Tree<kMostFar>([&](u32 far) { return handed[far * at.kept_lanes + at.kept]; }, 0,
                             at.far_lanes);
    total = Combine(total, Nothing());
  }

  // Level n of `earlier` holds 2^n rounds, if that bit of their count is set.
  INLINE void EndRound(u32 round, bool is_last, Totals* earlier) {
    int level = 0;
#pragma unroll 1
    for (; round != 0 && (is_last || (round & 1) != 0); round >>= 1, ++level) {
      if ((round & 1) != 0) total = Combine(earlier[level], total);
    }
    if (!is_last) earlier[level] = total;
  }

#if __CUDA_ARCH__ >= 900
  // After each block of the cluster has put its total in `own`, and a barrier.
  INLINE void CollectCluster(const Totals* own, u32 blocks) {
    total = Tree<8>([&](u32 block) { return *InBlock(own, block); }, 0, blocks);
  }
#endif

  T identity;
  Totals total;
};
