#include "doppio/core/cpu/folds.h"

#include <algorithm>
#include <limits>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/folds.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

template <Primitive kPrimitive, class T>
class Folder {
 public:
  static void Clear(void* to, int64_t count) {
    const Whole d;
    for (int64_t i = 0; i < count; i += kWhole) {
      hn::StoreU(hn::Set(d, Identity()), d, static_cast<T*>(to) + i);
    }
  }

  static void Combine(void* to, const void* from, int64_t count, const Lookaheads& ahead) {
    T* sums = static_cast<T*>(to);
    const T* values = static_cast<const T*>(from);
    int64_t i = 0;
    if (ahead[0].address != nullptr) {
      for (Prefetcher<kWhole> prefetcher(ahead); i + kWhole <= count; i += kWhole) {
        prefetcher.Next();
        FoldInto(Whole(), sums + i, values + i);
      }
    }
    for (; i + kWhole <= count; i += kWhole) FoldInto(Whole(), sums + i, values + i);
    for (; i < count; ++i) FoldInto(Tag<1>(), sums + i, values + i);
  }

  static void CombineStack(void* to, const void* from, int64_t count, int64_t stride) {
    T* sums = static_cast<T*>(to);
    const T* values = static_cast<const T*>(from);
    int64_t i = 0;
    for (; i + kWhole <= count; i += kWhole)
      FoldInto<kStackDepth>(Whole(), sums + i, values + i, stride);
    for (; i < count; ++i) FoldInto<kStackDepth>(Tag<1>(), sums + i, values + i, stride);
  }

  // Each turn shortens the rows. While groups fit into them, they are taken as one long row.
  static void FoldRows(void* result, const void* values, int64_t rows, int64_t columns) {
    T* to = static_cast<T*>(result);
    const T* from = static_cast<const T*>(values);
    if (columns == 1) std::copy_n(from, rows, to);
    for (; columns > 1; from = to) {
      const T* end = from + rows * columns;
      if (columns % kFoldedAtOnce == 0) {
        FoldGroups<kFoldedAtOnce>(to, from, rows * columns, end);
        columns /= kFoldedAtOnce;
      } else if (columns > kFoldedAtOnce * kWhole) {
        const int64_t groups = DivideUp(columns, kFoldedAtOnce);
        for (int64_t row = 0; row < rows; ++row)
          FoldGroups<kFoldedAtOnce>(to + row * groups, from + row * columns, columns, end);
        columns = groups;
      } else if (columns % 2 == 0 && columns <= 2 * kWhole) {
        FoldGroups<2>(to, from, rows * columns, end);
        columns /= 2;
      } else {
        return FoldShortRows<kFoldedAtOnce>(to, from, rows, columns);
      }
    }
  }

  static void FoldColumns(void* result, const void* values, int64_t planes, int64_t rows,
                          int64_t columns) {
    FoldEachColumn<kWhole>(static_cast<T*>(result), static_cast<const T*>(values), planes, rows,
                           columns);
  }

  static constexpr Folds kFolds = {Clear, Combine, CombineStack, FoldRows, FoldColumns};

 private:
  static constexpr int64_t kWhole = HWY_LANES(T);
  template <int64_t kLanes>
  using Tag = hn::CappedTag<T, kLanes>;
  using Whole = Tag<kWhole>;

  static constexpr T Identity() {
    using Limits = std::numeric_limits<T>;
    if (kPrimitive == Primitive::kAdd) return 0;
    if (Limits::has_infinity) {
      return kPrimitive == Primitive::kMin ? Limits::infinity() : -Limits::infinity();
    }
    return kPrimitive == Primitive::kMin ? Limits::max() : Limits::min();
  }

  template <class V>
  static HWY_INLINE V Fold(V a, V b) {
    return Binary<kPrimitive>(a, b);
  }

  // Folds the first `rows` of kRows vectors, lane by lane.
  template <int64_t kRows, class D>
  static HWY_INLINE hn::Vec<D> FoldDown(D d, const T* from, int64_t stride, int64_t rows = kRows) {
    if constexpr (kRows == 1) {
      return hn::LoadU(d, from);
    } else {
      constexpr int64_t kHalf = kRows / 2;
      if (rows <= kHalf) return FoldDown<kHalf>(d, from, stride, rows);
      return Fold(FoldDown<kHalf>(d, from, stride),
                  FoldDown<kHalf>(d, from + kHalf * stride, stride, rows - kHalf));
    }
  }

  template <int64_t kDepth = 1, class D>
  static HWY_INLINE void FoldInto(D d, T* to, const T* from, int64_t stride = 0) {
    hn::StoreU(Fold(hn::LoadU(d, to), FoldDown<kDepth>(d, from, stride)), d, to);
  }

  static HWY_INLINE hn::Vec<Whole> FoldNeighbours(hn::Vec<Whole> low, hn::Vec<Whole> high) {
#if HWY_TARGET == HWY_SCALAR
    return Fold(low, high);
#else
    return Fold(hn::ConcatEven(Whole(), high, low), hn::ConcatOdd(Whole(), high, low));
#endif
  }

#if HWY_TARGET == HWY_AVX2
  // As FoldNeighbours, but in each half by itself, which takes half as many shuffles.
  static HWY_INLINE hn::Vec<Whole> FoldInHalves(hn::Vec<Whole> low, hn::Vec<Whole> high) {
    using Floats = hn::Vec256<float>;
    const hn::Full256<float> f;
    const auto a = hn::BitCast(f, low).raw;
    const auto b = hn::BitCast(f, high).raw;
    return Fold(hn::BitCast(Whole(), Floats{_mm256_shuffle_ps(a, b, 0x88)}),
                hn::BitCast(Whole(), Floats{_mm256_shuffle_ps(a, b, 0xDD)}));
  }
#endif

  // Lane i of the result is the fold of the i-th kGroup elements.
  template <int64_t kGroup>
  static HWY_INLINE hn::Vec<Whole> FoldAcross(const T* from) {
    const Whole d;
    if constexpr (kGroup == 1) {
      return hn::LoadU(d, from);
#if HWY_TARGET == HWY_AVX2
    } else if constexpr (kGroup == 8 && kWhole == 8) {
      const auto a = FoldInHalves(FoldInHalves(hn::LoadU(d, from), hn::LoadU(d, from + 8)),
                                  FoldInHalves(hn::LoadU(d, from + 16), hn::LoadU(d, from + 24)));
      const auto b = FoldInHalves(FoldInHalves(hn::LoadU(d, from + 32), hn::LoadU(d, from + 40)),
                                  FoldInHalves(hn::LoadU(d, from + 48), hn::LoadU(d, from + 56)));
      return Fold(hn::ConcatLowerLower(d, b, a), hn::ConcatUpperUpper(d, b, a));
#endif
    } else {
      return FoldNeighbours(FoldAcross<kGroup / 2>(from),
                            FoldAcross<kGroup / 2>(from + kGroup / 2 * kWhole));
    }
  }

  // The same of only `count` elements, at least one. Nothing is read from `end` on.
  template <int64_t kGroup>
  static HWY_INLINE hn::Vec<Whole> FoldAcross(const T* from, int64_t count, const T* end) {
    const Whole d;
    const auto nothing = hn::Set(d, Identity());
    if constexpr (kGroup == 1) {
      if (end - from >= kWhole)
        return hn::IfThenElse(hn::FirstN(d, count), hn::LoadU(d, from), nothing);
      T lanes[kWhole];
      hn::StoreU(nothing, d, lanes);
      std::copy_n(from, std::min<size_t>(count, kWhole), lanes);
      return hn::LoadU(d, lanes);
    } else {
      constexpr int64_t kHalf = kGroup / 2 * kWhole;
      const bool has_half = count > kHalf;
      const int64_t skipped = has_half ? kHalf : 0;
      const auto last = FoldAcross<kGroup / 2>(from + skipped, count - skipped, end);
      return has_half ? FoldNeighbours(FoldAcross<kGroup / 2>(from), last)
                      : FoldNeighbours(last, nothing);
    }
  }

  // Stores whole vectors.
  template <int64_t kGroup>
  static void FoldGroups(T* to, const T* from, int64_t count, const T* end) {
    constexpr int64_t kStep = kGroup * kWhole;
    for (; count >= kStep; count -= kStep, from += kStep, to += kWhole)
      hn::StoreU(FoldAcross<kGroup>(from), Whole(), to);
    if (count > 0) hn::StoreU(FoldAcross<kGroup>(from, count, end), Whole(), to);
  }

  // Makes one vector of each row, and then folds many of those together.
  template <int64_t kGroup>
  static void FoldShortRows(T* to, const T* from, int64_t rows, int64_t columns) {
    if constexpr (kGroup > 1) {
      if (columns <= kGroup / 2 * kWhole) return FoldShortRows<kGroup / 2>(to, from, rows, columns);
    }
    constexpr int64_t kRowsAtOnce = 64;
    const T* end = from + rows * columns;
    HWY_ALIGN T vectors[kRowsAtOnce * kWhole];
    for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, rows - first);
      for (int64_t row = 0; row < count; ++row, from += columns)
        hn::Store(FoldAcross<kGroup>(from, columns, end), Whole(), vectors + row * kWhole);
      if constexpr (kWhole > 1) FoldRows(vectors, vectors, count, kWhole);
      std::copy_n(vectors, count, to + first);
    }
  }

  // Uses the widest vectors that fit in a row. The last overlaps the one before.
  template <int64_t kLanes>
  static void FoldEachColumn(T* to, const T* from, int64_t planes, int64_t rows, int64_t columns) {
    if constexpr (kLanes > 1) {
      if (columns < kLanes) return FoldEachColumn<kLanes / 2>(to, from, planes, rows, columns);
    }
    const Tag<kLanes> d;
    const int64_t last = columns - kLanes;
    for (int64_t plane = 0; plane < planes; ++plane) {
      const auto fold = [&](auto count) HWY_ATTR {
        for (int64_t i = 0; i < last; i += kLanes)
          hn::StoreU(FoldDown<kFoldedAtOnce>(d, from + i, columns, count), d, to + i);
        hn::StoreU(FoldDown<kFoldedAtOnce>(d, from + last, columns, count), d, to + last);
        from += count * columns;
        to += columns;
      };
      for (int64_t left = rows / kFoldedAtOnce; left > 0; --left)
        fold(std::integral_constant<int64_t, kFoldedAtOnce>());
      if (rows % kFoldedAtOnce > 0) fold(rows % kFoldedAtOnce);
    }
  }
};

template <class T, class Wrapping = T>
const Folds* FoldsFor(Reduction reduction) {
  switch (reduction) {
    case Reduction::kMax: return &Folder<Primitive::kMax, T>::kFolds;
    case Reduction::kMin: return &Folder<Primitive::kMin, T>::kFolds;
    default: return &Folder<Primitive::kAdd, Wrapping>::kFolds;
  }
}

}  // namespace

const Folds* TargetFolds(Reduction reduction, DType dtype) {
  switch (dtype) {
    case DType::kInt32: return FoldsFor<int32_t, uint32_t>(reduction);
    case DType::kInt64: return FoldsFor<int64_t, uint64_t>(reduction);
    case DType::kFloat32: return FoldsFor<float>(reduction);
    default: return FoldsFor<double>(reduction);
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

const Folds& FindFolds(Reduction reduction, DType dtype) {
  return *DOPPIO_DISPATCH(TargetFolds)(reduction, dtype);
}

}  // namespace doppio::cpu
#endif
