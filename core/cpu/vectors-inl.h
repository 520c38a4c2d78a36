// Vector functions that are right on every target, and the loop that makes an op of one. Where
// these differ from Highway's own, Highway 1.0.3 is wrong on some target.

#if defined(DOPPIO_CORE_CPU_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_CORE_CPU_VECTORS_INL_H_
#undef DOPPIO_CORE_CPU_VECTORS_INL_H_
#else
#define DOPPIO_CORE_CPU_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "doppio/core/cpu/vector_op.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The tag for as many lanes of T as V has.
template <class T, class V>
using Like = hn::Rebind<T, hn::DFromV<V>>;

template <class T, class V>
HWY_INLINE auto As(V v) {
  return hn::BitCast(Like<T, V>(), v);
}

template <class V>
HWY_INLINE V Splat(V /*like*/, hn::TFromV<V> value) {
  return hn::Set(hn::DFromV<V>(), value);
}

template <class V>
HWY_INLINE auto IsNumber(V v) {
  return hn::Eq(v, v);
}

// Keeps the low bits of each lane.
template <class To, class V>
HWY_INLINE auto Narrow(V v) {
  const auto bits = As<hwy::MakeUnsigned<hn::TFromV<V>>>(v);
  if constexpr (sizeof(To) == sizeof(hn::TFromV<V>)) {
    return As<To>(bits);
  } else {
    return As<To>(hn::TruncateTo(Like<hwy::MakeUnsigned<To>, V>(), bits));
  }
}

template <Primitive kComparison, class V>
HWY_INLINE auto Compare(V a, V b) {
  if constexpr (kComparison == Primitive::kEq) {
    return hn::Eq(a, b);
  } else if constexpr (kComparison == Primitive::kNe) {
    return hn::Not(hn::Eq(a, b));
  } else if constexpr (kComparison == Primitive::kLt) {
    return hn::Lt(a, b);
  } else if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::Le(a, b);
  } else {
    return hn::Not(hn::Lt(b, a));
  }
}

template <class V>
HWY_INLINE V Multiply(V a, V b) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(hn::TFromV<V>) == 1) {
    const hn::Repartition<uint16_t, hn::DFromV<V>> pairs;
    const auto x = hn::BitCast(pairs, a);
    const auto y = hn::BitCast(pairs, b);
    const auto low = hn::Set(pairs, 0xFF);
    const auto odd = hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low, y));
    return hn::BitCast(hn::DFromV<V>(), hn::Or(odd, hn::And(hn::Mul(x, y), low)));
  } else
#endif
    return hn::Mul(a, b);
}

template <Primitive kPrimitive, class V>
HWY_INLINE V Binary(V a, V b) {
  using enum Primitive;
  if constexpr (kPrimitive == kAdd) {
    return hn::Add(a, b);
  } else if constexpr (kPrimitive == kSub) {
    return hn::Sub(a, b);
  } else if constexpr (kPrimitive == kMul) {
    return Multiply(a, b);
  } else if constexpr (kPrimitive == kDiv) {
    return hn::Div(a, b);
  } else if constexpr (kPrimitive == kAnd) {
    return hn::And(a, b);
  } else if constexpr (kPrimitive == kOr) {
    return hn::Or(a, b);
  } else if constexpr (kPrimitive == kXor) {
    return hn::Xor(a, b);
  } else if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    const auto wins = kPrimitive == kMin ? hn::Lt(a, b) : hn::Lt(b, a);
    return hn::IfThenElse(hn::AndNot(wins, IsNumber(a)), b, a);
  } else {
    return kPrimitive == kMin ? hn::Min(a, b) : hn::Max(a, b);
  }
}

// Halves travel as uint16_t.
template <DType kHalf, class V>
HWY_INLINE auto HalfToFloat(V half) {
  const auto bits = hn::PromoteTo(Like<int32_t, V>(), half);
  if constexpr (kHalf == DType::kBFloat16) {
    return As<float>(hn::ShiftLeft<16>(As<uint32_t>(bits)));
  } else {
#if HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON
    return hn::PromoteTo(Like<float, V>(), As<hwy::float16_t>(half));
#else
    const auto magnitude = hn::And(bits, Splat(bits, 0x7FFF));
    const auto shifted = hn::ShiftLeft<13>(magnitude);
    const auto rebiased = As<int32_t>(As<float>(shifted) * Splat(As<float>(bits), 0x1p112F));
    const auto value = hn::IfThenElse(hn::Lt(magnitude, Splat(bits, 0x7C00)), rebiased,
                                      hn::Or(shifted, Splat(bits, 0x7F800000)));
    return As<float>(hn::Or(value, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
#endif
  }
}

// Drops the low `kBits` bits, rounding to nearest even.
template <int kBits, class V>
HWY_INLINE V RoundOff(V bits) {
  const V odd = hn::And(hn::ShiftRight<kBits>(bits), Splat(bits, 1));
  return hn::ShiftRight<kBits>(bits + Splat(bits, (1U << (kBits - 1)) - 1) + odd);
}

// Of numbers that are no lower than an int32.
template <class V>
HWY_INLINE auto Float64ToInt32(V x) {
  const V capped = hn::Min(x, Splat(x, hwy::LimitsMax<int32_t>()));
#if HWY_TARGET == HWY_SCALAR
  // Highway 1.0.7 would make the lowest int32 of the one above it.
  return hn::Set(Like<int32_t, V>(), static_cast<int32_t>(hn::GetLane(capped)));
#else
  return hn::DemoteTo(Like<int32_t, V>(), capped);
#endif
}

template <DType kHalf, class V>
HWY_INLINE auto FloatToHalf(V x) {
  const auto bits = As<uint32_t>(x);
  const auto is_number = hn::RebindMask(Like<uint32_t, V>(), IsNumber(x));
  if constexpr (kHalf == DType::kBFloat16) {
    const auto nan = hn::Or(hn::ShiftRight<16>(bits), Splat(bits, 0x40));
    return Narrow<uint16_t>(hn::IfThenElse(is_number, RoundOff<16>(bits), nan));
  } else {
#if HWY_TARGET <= HWY_AVX2 || HWY_TARGET == HWY_NEON
    return As<uint16_t>(hn::DemoteTo(Like<hwy::float16_t, V>(), x));
#else
    const auto magnitude = hn::And(bits, Splat(bits, 0x7FFFFFFF));
    const auto normal =
        hn::Min(RoundOff<13>(magnitude - Splat(bits, 112U << 23)), Splat(bits, 0x7C00));
    // A float32 near 0.5 has the spacing of a subnormal float16.
    const V half = Splat(x, 0.5F);
    const auto subnormal = As<uint32_t>(As<float>(magnitude) + half) - As<uint32_t>(half);
    const auto value =
        hn::IfThenElse(hn::Lt(magnitude, Splat(bits, 113U << 23)), subnormal, normal);
    return Narrow<uint16_t>(hn::Or(hn::IfThenElse(is_number, value, Splat(bits, 0x7E00)),
                                   hn::ShiftRight<16>(hn::Xor(bits, magnitude))));
#endif
  }
}

// Adding this rounds a small float32 to an integer, which the sum's low bits then hold.
inline constexpr float kRounder = 0x1.8p23F;

template <class Q, class V>
HWY_INLINE auto Quantize(V x, V inverse_scale, V zero_point) {
  const V scaled = x * inverse_scale;
  const V rounded = hn::IfThenElseZero(IsNumber(scaled), scaled) + Splat(x, kRounder);
  const V above = hn::Max(rounded + zero_point, Splat(x, kRounder + hwy::LimitsMin<Q>()));
  return Narrow<Q>(hn::Min(above, Splat(x, kRounder + hwy::LimitsMax<Q>())));
}

template <class Q, class V, class I>
HWY_INLINE V Dequantize(Q q, V scale, I zero_point) {
  const I steps = hn::PromoteTo(hn::DFromV<I>(), q) - zero_point;
  return hn::ConvertTo(hn::DFromV<V>(), steps) * scale;
}

// An argument of an op, which reads the same vector throughout if it is uniform.
template <class T>
class Arg {
 public:
  HWY_INLINE Arg(const VectorOp& op, const Pass& pass, size_t index)
      : data_(static_cast<const T*>(pass.slots[op.args[index]])),
        index_mask_(size_t{(op.uniform_args >> index) & 1U} - 1) {}

  template <class D>
  HWY_INLINE auto At(D /*lanes*/, size_t i, size_t lane = 0) const {
    return hn::LoadU(hn::Rebind<T, D>(), data_ + (i & index_mask_) + lane);
  }

 private:
  const T* data_;
  size_t index_mask_;
};

// Each call of Next covers kStep elements.
template <size_t kStep>
class Prefetcher {
 public:
  explicit HWY_INLINE Prefetcher(const Lookaheads& ahead) : ahead_(ahead) {}

  HWY_INLINE void Next() {
    Advance(ahead_[0]);
    Advance(ahead_[1]);
  }

 private:
  static HWY_INLINE void Advance(Lookahead& ahead) {
    if (ahead.address == nullptr) return;
    __builtin_prefetch(ahead.address, /*rw=*/0, /*locality=*/3);
    ahead.address += ahead.bytes_per_granule * kStep / kGranule;
  }

  Lookaheads ahead_;
};

// `Inner` is the widest type that `op` uses on the way.
template <class Out, class Inner = Out, class Op, class... In>
HWY_INLINE void Apply(const Op& lanewise, const VectorOp& op, const Pass& pass,
                      const Arg<In>... args) {
  constexpr size_t kWidest = std::max({sizeof(Out), sizeof(Inner), sizeof(In)...});
  using D = hn::Rebind<Out, hn::ScalableTag<hwy::UnsignedFromSize<kWidest>>>;
  const D d;
  Out* result = static_cast<Out*>(pass.slots[op.result]);
  const size_t count = pass.count;
  // A granule has room for two vectors, which then share the work on addresses.
  constexpr size_t kLanes = hn::MaxLanes(D());
  constexpr bool kPairs = HWY_TARGET == HWY_AVX2;
  constexpr size_t kStep = kPairs ? 2 * kLanes : kLanes;
  // Non-temporal stores have no narrower form.
  if constexpr (kLanes * sizeof(Out) >= 16) {
    if (const bool streams = pass.streams; streams || pass.ahead[0].address != nullptr) {
      Prefetcher<kStep> prefetcher(pass.ahead);
      for (size_t i = 0; i < count; i += kStep) {
        prefetcher.Next();
        for (size_t lane = 0; lane < kStep; lane += kLanes) {
          const auto v = lanewise(d, args.At(d, i, lane)...);
          streams ? hn::Stream(v, d, result + i + lane) : hn::StoreU(v, d, result + i + lane);
        }
      }
      return;
    }
  }
  for (size_t i = 0; i < count; i += kStep) {
    hn::StoreU(lanewise(d, args.At(d, i)...), d, result + i);
    if constexpr (kPairs) hn::StoreU(lanewise(d, args.At(d, i, kLanes)...), d, result + i + kLanes);
  }
}

template <class Op, class Out, class... In, size_t... kIndex>
HWY_INLINE void MapArgs(const VectorOp& op, const Pass& pass,
                        std::index_sequence<kIndex...> /*indices*/) {
  Apply<Out>(Op(), op, pass, Arg<In>(op, pass, kIndex)...);
}

// The op that stores Op()(tag of Out, vectors of In...).
template <class Op, class Out, class... In>
void Map(const VectorOp& op, const Pass& pass) {
  MapArgs<Op, Out, In...>(op, pass, std::index_sequence_for<In...>());
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
