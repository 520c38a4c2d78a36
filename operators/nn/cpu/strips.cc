#include "doppio/operators/nn/cpu/strips.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/strips.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/nn/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// The sums fill three quarters of the registers.
constexpr int kTileRows = 6;
template <class T>
constexpr int kTileVectors =
    HWY_TARGET == HWY_NEON || (HWY_TARGET == HWY_AVX3 && sizeof(T) == sizeof(float)) ? 4 : 2;

// Every loop over the sums is unrolled, so that they stay in registers.
template <class Tag, int kRows, int kVectors>
class Tile {
  using T = hn::TFromD<Tag>;
  using C = Channels<T, Tag>;
  using Sums = std::array<std::array<typename C::Vector, kVectors>, kRows>;

 public:
  static void Multiply(const Strip& strip, const Row* rows, const std::byte* ahead) {
    Sums sums;
    Begin(strip, rows, sums);
    for (const Span& span : strip.spans) Accumulate(strip, rows, span, ahead + span.b, sums);
    Finish(strip, rows, sums);
  }

 private:
  static HWY_INLINE int64_t Count(const Strip& strip, int v) {
    return v + 1 < kVectors ? C::kLanes : strip.columns - v * C::kLanes;
  }

  static HWY_INLINE void Begin(const Strip& strip, const Row* rows, Sums& sums) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = v * C::kBytes;
      const auto bias =
          strip.bias != nullptr ? C::Load(strip.bias + at, Count(strip, v)) : C::Splat(0);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        sums[r][v] = bias;
        if (at % kLineBytes != 0) continue;
        __builtin_prefetch(strip.y + rows[r].y + at);
        if (strip.residual != nullptr) __builtin_prefetch(strip.residual + rows[r].residual + at);
      }
    }
  }

  static HWY_INLINE void Accumulate(const Strip& strip, const Row* rows, const Span& span,
                                    const std::byte* ahead, Sums& sums) {
    std::array<const std::byte*, kRows> a;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) a[r] = strip.a + rows[r].a;
    const std::byte* b = strip.b + span.b;
    const std::byte* const end = b + span.depth * kLineBytes;
    const int64_t panel_bytes = strip.panel_bytes;
    const int64_t a_step = strip.a_step;
    for (int64_t term = span.a; b != end; term += a_step, b += kLineBytes, ahead += kLineBytes) {
      __builtin_prefetch(ahead, 0, 2);
      std::array<typename C::Vector, kVectors> weights;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = v * C::kBytes;
        weights[v] = C::Load(b + at / kLineBytes * panel_bytes + at % kLineBytes);
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const auto x = C::Splat(*reinterpret_cast<const T*>(a[r] + term));
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
      }
    }
  }

  static HWY_INLINE void Finish(const Strip& strip, const Row* rows, const Sums& sums) {
    const Strip own = strip;  // The stores below may alias anything else.
    const bool adds = own.continues || own.residual != nullptr;
    const auto ceiling = C::Splat(own.clamp.ceiling);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      std::byte* const y = own.y + rows[r].y;
      const std::byte* addend = own.residual != nullptr ? own.residual + rows[r].residual : y;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        auto sum = sums[r][v];
        if (adds) sum += C::Load(addend + v * C::kBytes, Count(own, v));
        if (own.clamp.is_on) sum = C::Clamped(sum, ceiling);
        C::Store(sum, y + v * C::kBytes, Count(own, v));
      }
    }
  }
};

template <class Tag, int... kIndex>
constexpr auto TileTable(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&Tile<Tag, kIndex % kTileRows + 1, kIndex / kTileRows + 1>::Multiply...};
}

// The tiles for so many columns, with one row, two rows and so on.
template <class T>
auto* TilesOfWidth(int64_t columns) {
  using Whole = hn::ScalableTag<T>;
#if HWY_TARGET == HWY_AVX3
  // Many processors multiply two half vectors in the time of a whole one.
  static constexpr auto kNarrow =
      TileTable<hn::Half<Whole>>(std::make_integer_sequence<int, kTileRows>());
  if (2 * columns <= Channels<T>::kLanes) return kNarrow.data();
#endif
  static constexpr auto kTiles =
      TileTable<Whole>(std::make_integer_sequence<int, kTileRows * kTileVectors<T>>());
  return &kTiles[(DivideUp(columns, Channels<T>::kLanes) - 1) * kTileRows];
}

template <class T>
void MultiplyStrip(const Strip& strip) {
  const auto* by_rows = TilesOfWidth<T>(strip.columns);
  // The rows are shared out evenly, since a tile of few rows is slow.
  const int64_t tiles = DivideUp(std::ssize(strip.rows), kTileRows);
  const int64_t least = std::ssize(strip.rows) / tiles;
  const int64_t taller = std::ssize(strip.rows) % tiles;
  const Row* rows = strip.rows.data();
  for (int64_t t = 0; t < tiles; ++t) {
    const int64_t count = least + (t < taller ? 1 : 0);
    by_rows[count - 1](strip, rows,
                       t < strip.ahead_count ? strip.ahead + t * strip.ahead_step : strip.b);
    rows += count;
  }
}

constexpr int kRowVectors = 8;

template <class T>
void MultiplyRow(const Strip& strip) {
  static constexpr auto kTiles = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{&Tile<hn::ScalableTag<T>, 1, kIndex + 1>::Multiply...};
  }(std::make_integer_sequence<int, kRowVectors>());
  kTiles[DivideUp(strip.columns, Channels<T>::kLanes) - 1](strip, strip.rows.data(), strip.b);
}

// Packs whole squares of a panel of a matrix whose columns are dense. Returns the rows it has done.
template <class T>
int64_t TransposeSquares([[maybe_unused]] const std::byte* from,
                         [[maybe_unused]] int64_t column_step, [[maybe_unused]] int64_t depth,
                         [[maybe_unused]] std::byte* to) {
  int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == sizeof(float)) {
    const hn::Full128<T> d;
    using C = Channels<T, hn::Full128<T>>;
    for (; k + C::kLanes <= depth; k += C::kLanes, to += C::kLanes * kLineBytes) {
      const std::byte* column = from + k * sizeof(T);
      for (int64_t at = 0; at < kLineBytes; at += C::kBytes, column += C::kLanes * column_step) {
        const auto load = [&](int c) HWY_ATTR { return C::Load(column + c * column_step); };
        const auto even_low = hn::InterleaveLower(d, load(0), load(2));
        const auto even_high = hn::InterleaveUpper(d, load(0), load(2));
        const auto odd_low = hn::InterleaveLower(d, load(1), load(3));
        const auto odd_high = hn::InterleaveUpper(d, load(1), load(3));
        C::Store(hn::InterleaveLower(d, even_low, odd_low), to + at);
        C::Store(hn::InterleaveUpper(d, even_low, odd_low), to + at + kLineBytes);
        C::Store(hn::InterleaveLower(d, even_high, odd_high), to + at + 2 * kLineBytes);
        C::Store(hn::InterleaveUpper(d, even_high, odd_high), to + at + 3 * kLineBytes);
      }
    }
  }
#endif
  return k;
}

template <class T>
void PackPanel(const std::byte* from, MatrixSteps steps, int64_t depth, int64_t columns,
               std::byte* to) {
  constexpr int64_t kWidth = kLineBytes / sizeof(T);
  int64_t k = 0;
  if (columns < kWidth) {
    std::memset(to, 0, depth * kLineBytes);
  } else if (steps.column == sizeof(T)) {
    for (; k < depth; ++k) std::memcpy(to + k * kLineBytes, from + k * steps.row, kLineBytes);
  } else if (steps.row == sizeof(T)) {
    k = TransposeSquares<T>(from, steps.column, depth, to);
  }
  for (; k < depth; ++k) {
    for (int64_t c = 0; c < std::min(columns, kWidth); ++c) {
      std::memcpy(to + k * kLineBytes + c * sizeof(T), from + k * steps.row + c * steps.column,
                  sizeof(T));
    }
  }
}

template <class T>
void AddElements(const std::byte* from, int64_t count, std::byte* to) {
  using C = Channels<T>;
  for (; count > 0; count -= C::kLanes, from += C::kBytes, to += C::kBytes)
    C::Store(C::Load(to, count) + C::Load(from, count), to, count);
}

template <class T>
constexpr StripKernel kStripKernel = {kTileVectors<T> * Channels<T>::kLanes, MultiplyStrip<T>,
                                      PackPanel<T>, AddElements<T>};

}  // namespace

StripKernel TargetStripKernel(DType dtype) {
  return dtype == DType::kFloat32 ? kStripKernel<float> : kStripKernel<double>;
}

StripKernel TargetRowKernel(DType dtype) {
  StripKernel kernel = TargetStripKernel(dtype);
  if (HWY_TARGET == HWY_SCALAR || dtype != DType::kFloat32) return kernel;
  kernel.columns = kRowVectors * Channels<float>::kLanes;
  kernel.multiply = MultiplyRow<float>;
  return kernel;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

StripKernel FindStripKernel(DType dtype) { return DOPPIO_DISPATCH(TargetStripKernel)(dtype); }
StripKernel FindRowKernel(DType dtype) { return DOPPIO_DISPATCH(TargetRowKernel)(dtype); }

}  // namespace doppio::cpu
#endif
