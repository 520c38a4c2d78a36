#include "doppio/core/cpu/folds.h"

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

// The longest run of additions into one accumulator, which bounds the error of a sum.
constexpr int64_t kMaxRun = 32;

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
      for (Prefetcher<Whole> prefetcher(ahead); i + kWhole <= count; i += kWhole) {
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

  static void FoldRows(void* result, const void* values, int64_t rows, int64_t columns) {
    T* to = static_cast<T*>(result);
    const T* from = static_cast<const T*>(values);
    // Folding neighbours fills whole vectors however short the rows are.
    for (; columns % 2 == 0 && columns <= 2 * kWhole; columns /= 2, from = to) {
      FoldPairs(to, from, rows * columns / 2);
    }
    if (columns > 1 || from != to) FoldEachRow<kWhole>(to, from, rows, columns);
  }

  static void FoldColumns(void* result, void* values, int64_t planes, int64_t rows,
                          int64_t columns) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      T* from = static_cast<T*>(values) + plane * rows * columns;
      int64_t left = rows;
      for (; left > kMaxRun / 2; left -= left / 2) {
        Combine(from, from + (left - left / 2) * columns, left / 2 * columns, {});
      }
      FoldEachColumn<kWhole>(static_cast<T*>(result) + plane * columns, from, left, columns);
    }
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

  template <int64_t kDepth = 1, class D>
  static HWY_INLINE void FoldInto(D d, T* to, const T* from, int64_t stride = 0) {
    auto total = hn::LoadU(d, to);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kDepth; ++i) total = Fold(total, hn::LoadU(d, from + i * stride));
    hn::StoreU(total, d, to);
  }

  static void FoldPairs(T* to, const T* from, int64_t pairs) {
    int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
    for (const Whole d; i + kWhole <= pairs; i += kWhole) {
      const auto low = hn::LoadU(d, from + 2 * i);
      const auto high = hn::LoadU(d, from + 2 * i + kWhole);
      hn::StoreU(Fold(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low)), d, to + i);
    }
#endif
    for (const Tag<1> d; i < pairs; ++i) {
      hn::StoreU(Fold(hn::LoadU(d, from + 2 * i), hn::LoadU(d, from + 2 * i + 1)), d, to + i);
    }
  }

  template <class D>
  static HWY_INLINE T FoldLanes([[maybe_unused]] D d, hn::Vec<D> v) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (hn::MaxLanes(D()) > 1) {
      const hn::Half<D> half;
      return FoldLanes(half, Fold(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
    }
#endif
    return hn::GetLane(v);
  }

  // Folds a multiple of four whole vectors into one.
  static hn::Vec<Whole> FoldVectors(const T* from, int64_t vectors) {
    if (vectors > 4 * kMaxRun) {
      const int64_t half = vectors / 8 * 4;
      const auto first = FoldVectors(from, half);
      return Fold(first, FoldVectors(from + half * kWhole, vectors - half));
    }
    const Whole d;
    auto a = hn::Set(d, Identity());
    auto b = a;
    auto c = a;
    auto e = a;
    for (const T* end = from + vectors * kWhole; from != end; from += 4 * kWhole) {
      a = Fold(a, hn::LoadU(d, from));
      b = Fold(b, hn::LoadU(d, from + kWhole));
      c = Fold(c, hn::LoadU(d, from + 2 * kWhole));
      e = Fold(e, hn::LoadU(d, from + 3 * kWhole));
    }
    return Fold(Fold(a, b), Fold(c, e));
  }

  // Uses the widest vectors that fit in a row. The last overlaps the one before, and is masked.
  template <int64_t kLanes>
  static void FoldEachRow(T* to, const T* from, int64_t rows, int64_t columns) {
    if constexpr (kLanes > 1) {
      if (columns < kLanes) return FoldEachRow<kLanes / 2>(to, from, rows, columns);
    }
    const Tag<kLanes> d;
    const int64_t last = columns - kLanes;
    const auto overlap = hn::FirstN(d, RoundUp(columns, kLanes) - columns);
    const int64_t bulk = last < 8 * kLanes ? 0 : DivideUp(last, kLanes) / 4 * 4;
    for (int64_t row = 0; row < rows; ++row, from += columns) {
      auto total = hn::Set(d, Identity());
      if constexpr (kLanes == kWhole) {
        if (bulk > 0) total = FoldVectors(from, bulk);
      }
      for (int64_t i = bulk * kLanes; i < last; i += kLanes) {
        total = Fold(total, hn::LoadU(d, from + i));
      }
      total = hn::IfThenElse(overlap, total, Fold(total, hn::LoadU(d, from + last)));
      to[row] = FoldLanes(d, total);
    }
  }

  template <int64_t kLanes>
  static void FoldEachColumn(T* to, const T* from, int64_t rows, int64_t columns) {
    if constexpr (kLanes > 1) {
      if (columns < kLanes) return FoldEachColumn<kLanes / 2>(to, from, rows, columns);
    }
    const Tag<kLanes> d;
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t column = std::min(i, columns - kLanes);
      auto total = hn::LoadU(d, from + column);
      for (int64_t row = 1; row < rows; ++row) {
        total = Fold(total, hn::LoadU(d, from + row * columns + column));
      }
      hn::StoreU(total, d, to + column);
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
