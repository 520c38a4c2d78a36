#include "doppio/operators/nn/cpu/strips.h"

#include <array>
#include <utility>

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
constexpr int kTileVectors = HWY_TARGET == HWY_AVX3 && sizeof(T) == sizeof(float) ? 4 : 2;

// Every loop over the sums is unrolled, so that they stay in registers.
template <class T, int kRows, int kVectors>
class Tile {
  using C = Channels<T>;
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

template <class T, int... kIndex>
constexpr auto TileTable(std::integer_sequence<int, kIndex...> /*indices*/) {
  return std::array{&Tile<T, kIndex % kTileRows + 1, kIndex / kTileRows + 1>::Multiply...};
}

template <class T>
void MultiplyStrip(const Strip& strip) {
  static constexpr auto kTiles =
      TileTable<T>(std::make_integer_sequence<int, kTileRows * kTileVectors<T>>());
  const auto* by_rows = &kTiles[(DivideUp(strip.columns, Channels<T>::kLanes) - 1) * kTileRows];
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

template <class T>
constexpr StripKernel kStripKernel = {kTileVectors<T> * Channels<T>::kLanes, MultiplyStrip<T>};

}  // namespace

StripKernel TargetStripKernel(DType dtype) {
  return dtype == DType::kFloat32 ? kStripKernel<float> : kStripKernel<double>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

StripKernel FindStripKernel(DType dtype) { return DOPPIO_DISPATCH(TargetStripKernel)(dtype); }

}  // namespace doppio::cpu
#endif
