// Attention's softmax. A block of rows is read from memory once, and then from the cache. Each
// step is taken for the whole block, so that short rows do not wait for their own sums: a row's
// statistic is one lane of a vector.

#include "doppio/operators/nn/cpu/softmax.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/softmax.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/float_math-inl.h"
#include "doppio/operators/common/partial_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using FloatTag = hn::ScalableTag<float>;
using Vector = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kFloats));

using VectorPerRow = std::array<Vector, kLanes>;
using NumberPerRow = std::array<float, kLanes>;

HWY_INLINE Vector Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE Vector Repeat(float value) { return hn::Set(kFloats, value); }

HWY_INLINE NumberPerRow Spread(Vector lanes) {
  NumberPerRow numbers;
  hn::StoreU(lanes, kFloats, numbers.data());
  return numbers;
}

// Lane i is the sum, or the maximum, of the lanes of vector i.
template <bool kIsSum, int kCount = kLanes>
HWY_INLINE Vector FoldEach(const Vector* vectors) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kCount > 1) {
    const Vector low = FoldEach<kIsSum, kCount / 2>(vectors);
    const Vector high = FoldEach<kIsSum, kCount / 2>(vectors + kCount / 2);
    const Vector even = hn::ConcatEven(kFloats, high, low);
    const Vector odd = hn::ConcatOdd(kFloats, high, low);
    return kIsSum ? even + odd : hn::Max(even, odd);
  }
#endif
  return vectors[0];
}

// A vector whose lanes add up to `term(i)` for each vector before `end`, and then `tail`. Runs are
// short, and meet in a tree, so the error hardly grows with the row. The order depends only on each
// element's place, so zeros at the end change no bit.
template <class Term>
HWY_INLINE Vector SumOfRun(int64_t begin, int64_t end, Vector tail, const Term& term) {
  Vector even = hn::Zero(kFloats);
  Vector odd = even;
  int64_t i = begin;
  for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
    even += term(i);
    odd += term(i + kLanes);
  }
  return i < end ? (even + term(i)) + (odd + tail) : (even + tail) + odd;
}

template <class Term>
HWY_INLINE Vector SumOfRow(int64_t end, Vector tail, const Term& term) {
  constexpr int64_t kRun = 64 * kLanes;
  if (end < kRun) return SumOfRun(0, end, tail, term);
  std::array<Vector, 64> levels;  // Level n holds 2^n runs, if that bit of their count is set.
  int64_t runs = 0;
  for (; (runs + 1) * kRun <= end; ++runs) {
    Vector sum = SumOfRun(runs * kRun, (runs + 1) * kRun, hn::Zero(kFloats), term);
    int level = 0;
    for (; (runs >> level & 1) != 0; ++level) sum += levels[level];
    levels[level] = sum;
  }
  Vector sum = SumOfRun(runs * kRun, end, tail, term);
  for (int level = 0; runs >> level != 0; ++level) {
    if ((runs >> level & 1) != 0) sum += levels[level];
  }
  return sum;
}

// It may drop a NaN, which still reaches the sum.
HWY_INLINE Vector MaxOfRow(const float* x, int64_t end, Vector tail) {
  Vector even = tail;
  Vector odd = tail;
  int64_t i = 0;
  for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
    even = hn::Max(even, Load(x + i));
    odd = hn::Max(odd, Load(x + i + kLanes));
  }
  if (i < end) even = hn::Max(even, Load(x + i));
  return hn::Max(even, odd);
}

// exp(x) * 2^32, for x <= 0. The factor cancels, and keeps out subnormal numbers, which are slow:
// masked attention scores give a plain zero.
HWY_INLINE Vector ScaledExp(Vector x) {
  const auto vanishes = hn::Lt(x, Splat(x, -104));
  Vector rounded;
  const Vector mantissa = float_math::ExpMantissa(hn::IfThenZeroElse(vanishes, x), rounded);
  const auto exponent = As<uint32_t>(rounded);
  return hn::IfThenZeroElse(vanishes,
                            mantissa * float_math::PowerOfTwo(exponent + Splat(exponent, 32)));
}

// Walks rows in blocks that fit the first-level cache. A row is whole vectors up to `end`, and then
// a tail of 1 to kLanes elements. Rows that are all tail would spend most of their time on skipping
// the loops, so they are compiled apart.
template <bool kIsAllTail>
struct Block {
  explicit Block(const Rows& rows)
      : x(rows.x),
        y(rows.y),
        pitch(rows.pitch),
        end(kIsAllTail ? 0 : (rows.columns - 1) / kLanes * kLanes),
        tail(std::min(rows.columns - end, kLanes)),
        left(rows.count),
        count(std::min(std::clamp<int64_t>(kBlockElements / rows.columns, 1, kLanes), left)) {}

  void Advance() {
    x += count * pitch;
    y += count * pitch;
    left -= count;
    count = std::min(count, left);
  }

  // The distance to the next block, which is fetched while this one is worked on.
  int64_t ahead() const { return count * pitch; }

  const float* x;
  float* y;
  int64_t pitch;
  int64_t end;
  int64_t tail;
  int64_t left;  // The rows from this block on.
  int64_t count;
};

template <bool kIsAllTail>
void Softmax(const Rows& rows) {
  VectorPerRow partial{};
  VectorPerRow tails;
  for (Block<kIsAllTail> b(rows); b.count > 0; b.Advance()) {
    for (int64_t r = 0; r < b.count; ++r) {
      const float* x = b.x + r * b.pitch;
      tails[r] = hn::IfThenElse(hn::FirstN(kFloats, b.tail), LoadFirst(kFloats, x + b.end, b.tail),
                                hn::Neg(hn::Inf(kFloats)));
      partial[r] = MaxOfRow(x, b.end, tails[r]);
    }
    const NumberPerRow maxima = Spread(FoldEach<false>(partial.data()));
    for (int64_t r = 0, ahead = b.ahead(); r < b.count; ++r) {
      const float* x = b.x + r * b.pitch;
      float* y = b.y + r * b.pitch;
      const Vector highest = Repeat(maxima[r]);
      __builtin_prefetch(x + ahead + b.end);
      __builtin_prefetch(y + ahead + b.end);
      tails[r] = ScaledExp(tails[r] - highest);
      partial[r] = SumOfRow(b.end, tails[r], [&](int64_t i) HWY_ATTR {
        __builtin_prefetch(x + ahead + i);
        __builtin_prefetch(y + ahead + i);
        const Vector powers = ScaledExp(Load(x + i) - highest);
        hn::StoreU(powers, kFloats, y + i);
        return powers;
      });
    }
    const NumberPerRow scales = Spread(Repeat(1) / FoldEach<true>(partial.data()));
    for (int64_t r = 0; r < b.count; ++r) {
      float* y = b.y + r * b.pitch;
      const Vector scale = Repeat(scales[r]);
      for (int64_t i = 0; i < b.end; i += kLanes) hn::StoreU(Load(y + i) * scale, kFloats, y + i);
      StoreFirst(tails[r] * scale, kFloats, y + b.end, b.tail);
    }
  }
}

void SoftmaxRows(const Rows& rows) {
  rows.columns <= kLanes ? Softmax<true>(rows) : Softmax<false>(rows);
}

}  // namespace
}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

SoftmaxFunction FindSoftmax() { return DOPPIO_DISPATCH(SoftmaxRows); }

}  // namespace doppio::cpu
#endif
