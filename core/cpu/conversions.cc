// Steps that change a value's dtype.

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/conversions.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE auto ToFloat32(V x) {
#if HWY_TARGET == HWY_SCALAR
  // Highway's would stop short of infinity.
  return hn::Set(Like<float, V>(), static_cast<float>(hn::GetLane(x)));
#else
  return hn::DemoteTo(Like<float, V>(), x);
#endif
}

template <class D, class V>
HWY_INLINE auto FloatToInteger(D d, V x) {
  using To = hn::TFromD<D>;
  using From = hn::TFromV<V>;
  const V lowest = Splat(x, static_cast<From>(hwy::LimitsMin<To>()));
  const V number = hn::Max(hn::IfThenElseZero(IsNumber(x), x), lowest);
  if constexpr (sizeof(To) < sizeof(From)) {
    return Float64ToInt32(number);
  } else {
    const auto fits = hn::Lt(number, hn::Neg(lowest));
    return hn::IfThenElse(hn::RebindMask(d, fits),
                          hn::ConvertTo(d, hn::IfThenElseZero(fits, number)),
                          hn::Set(d, hwy::LimitsMax<To>()));
  }
}

struct CastOp {
  template <class D, class V>
  HWY_INLINE auto operator()(D d, V x) const {
    using To = hn::TFromD<D>;
    using From = hn::TFromV<V>;
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
      return FloatToInteger(d, x);
    } else if constexpr (sizeof(To) > sizeof(From)) {
      return hn::PromoteTo(d, x);
    } else if constexpr (std::is_integral_v<To>) {
      return Narrow<To>(x);
    } else if constexpr (std::is_integral_v<From>) {
      return hn::ConvertTo(d, x);
    } else {
      return ToFloat32(x);
    }
  }
};

template <DType kHalf>
struct HalfCastOp {
  template <class D, class V>
  HWY_INLINE auto operator()(D /*d*/, V x) const {
    if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
      return HalfToFloat<kHalf>(x);
    } else {
      return FloatToHalf<kHalf>(x);
    }
  }
};

struct CastToOddOp {
  template <class D, class V>
  HWY_INLINE auto operator()(D d, V x) const {
    if constexpr (std::is_integral_v<hn::TFromV<V>>) {
      // Each part converts exactly, so the error of their sum can be found.
      const V low_bits = Splat(x, 0xFFFFFFFF);
      const auto high = hn::ConvertTo(d, hn::AndNot(low_bits, x));
      const auto low = hn::ConvertTo(d, hn::And(low_bits, x));
      const auto nearest = high + low;
      const auto excess = ((nearest - high) - low) * nearest;
      const auto zero = hn::Zero(d);
      return MakeOdd(nearest, hn::Lt(zero, excess), hn::Lt(excess, zero), d);
    } else {
      const auto nearest = ToFloat32(x);
      const V magnitude = hn::Abs(hn::PromoteTo(hn::DFromV<V>(), nearest));
      return MakeOdd(nearest, hn::Lt(hn::Abs(x), magnitude), hn::Lt(magnitude, hn::Abs(x)),
                     hn::DFromV<V>());
    }
  }

  // The masks, whose tag is `d`, say where the magnitude was rounded up, and down.
  template <class V, class M, class D>
  static HWY_INLINE V MakeOdd(V nearest, M up, M down, D d) {
    using Bits = hwy::MakeUnsigned<hn::TFromV<V>>;
    const auto toward_zero = As<Bits>(nearest) + Narrow<Bits>(hn::VecFromMask(d, up));
    const auto inexact = Narrow<Bits>(hn::VecFromMask(d, hn::Or(up, down)));
    return As<hn::TFromV<V>>(hn::Or(toward_zero, hn::And(inexact, Splat(inexact, 1))));
  }
};

struct QuantizeOp {
  template <class D, class V, class I>
  HWY_INLINE auto operator()(D /*d*/, V x, V inverse_scale, I zero_point) const {
    return Quantize<hn::TFromD<D>>(x, inverse_scale, hn::ConvertTo(hn::DFromV<V>(), zero_point));
  }
};

struct DequantizeOp {
  template <class D, class Q, class V, class I>
  HWY_INLINE V operator()(D /*d*/, Q q, V scale, I zero_point) const {
    return Dequantize(q, scale, zero_point);
  }
};

struct Conversion {
  Primitive primitive;
  DType from;
  DType to;
  VectorFunction function;
};

template <class From, class To>
constexpr Conversion kCast = {Primitive::kCast, DTypeOf<From>(), DTypeOf<To>(),
                              Map<CastOp, To, From>};
template <class From, class To>
constexpr Conversion kCastToOdd = {Primitive::kCastToOdd, DTypeOf<From>(), DTypeOf<To>(),
                                   Map<CastToOddOp, To, From>};
template <DType kHalf>
constexpr Conversion kFromHalf = {Primitive::kCast, kHalf, DType::kFloat32,
                                  Map<HalfCastOp<kHalf>, float, uint16_t>};
template <DType kHalf>
constexpr Conversion kToHalf = {Primitive::kCast, DType::kFloat32, kHalf,
                                Map<HalfCastOp<kHalf>, uint16_t, float>};
template <class Q>
constexpr Conversion kQuantize = {Primitive::kQuantize, DType::kFloat32, DTypeOf<Q>(),
                                  Map<QuantizeOp, Q, float, float, int32_t>};
template <class Q>
constexpr Conversion kDequantize = {Primitive::kDequantize, DTypeOf<Q>(), DType::kFloat32,
                                    Map<DequantizeOp, float, Q, float, int32_t>};

constexpr Conversion kConversions[] = {
    {Primitive::kCast, DType::kBool, DType::kUInt8, Map<CastOp, uint8_t, uint8_t>},
    kCast<uint8_t, int32_t>,
    kCast<int32_t, uint8_t>,
    kCast<int8_t, int32_t>,
    kCast<int32_t, int8_t>,
    kCast<uint16_t, int32_t>,
    kCast<int32_t, uint16_t>,
    kCast<int16_t, int32_t>,
    kCast<int32_t, int16_t>,
    kCast<int32_t, int64_t>,
    kCast<int64_t, int32_t>,
    kCast<int32_t, float>,
    kCast<float, int32_t>,
    kCast<int32_t, double>,
    kCast<double, int32_t>,
    kCast<int64_t, double>,
    kCast<double, int64_t>,
    kCast<float, double>,
    kCast<double, float>,
    kFromHalf<DType::kFloat16>,
    kToHalf<DType::kFloat16>,
    kFromHalf<DType::kBFloat16>,
    kToHalf<DType::kBFloat16>,
    kCastToOdd<int64_t, double>,
    kCastToOdd<double, float>,
    kQuantize<uint8_t>,
    kQuantize<int8_t>,
    kDequantize<uint8_t>,
    kDequantize<int8_t>,
};

}  // namespace

VectorFunction ConversionStep(Primitive primitive, DType operand, DType result) {
  for (const Conversion& entry : kConversions) {
    if (entry.primitive == primitive && entry.from == operand && entry.to == result) {
      return entry.function;
    }
  }
  return nullptr;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

VectorFunction FindConversion(Primitive primitive, DType operand, DType result) {
  return DOPPIO_DISPATCH(ConversionStep)(primitive, operand, result);
}

}  // namespace doppio::cpu
#endif
