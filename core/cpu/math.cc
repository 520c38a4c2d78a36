// Steps for roots, rounding and transcendental functions.

#include <cmath>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/math.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/sleef-inl.h"
#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using enum Primitive;

template <Primitive kPrimitive, class V>
HWY_INLINE V Exact(V x) {
#if HWY_TARGET == HWY_SCALAR
  // Highway's lose the sign of zero, and misround next to a half.
  const auto lane = hn::GetLane(x);
  if constexpr (kPrimitive == kFloor) return Splat(x, std::floor(lane));
  if constexpr (kPrimitive == kCeil) return Splat(x, std::ceil(lane));
  if constexpr (kPrimitive == kRound) return Splat(x, std::nearbyint(lane));
#else
  if constexpr (kPrimitive == kFloor) return hn::Floor(x);
  if constexpr (kPrimitive == kCeil) return hn::Ceil(x);
  if constexpr (kPrimitive == kRound) return hn::Round(x);
#endif
  return hn::Sqrt(x);
}

// SLEEF's sinh and cosh overflow where exp does, which is too early.
template <Primitive kPrimitive, class V>
HWY_INLINE V Hyperbolic(V x) {
  const V result = kPrimitive == kSinh ? sleef::Sinh(x) : sleef::Cosh(x);
  const auto large = hn::Lt(Splat(x, sizeof(hn::TFromV<V>) == 4 ? 88 : 709), hn::Abs(x));
  if (hn::AllFalse(hn::DFromV<V>(), large)) return result;
  const V root = sleef::Exp(hn::Abs(x) * Splat(x, 0.5));
  const V magnitude = root * Splat(x, 0.5) * root;
  return hn::IfThenElse(large, kPrimitive == kSinh ? hn::CopySign(magnitude, x) : magnitude,
                        result);
}

// SLEEF's log1p overflows near the largest float.
template <class V>
HWY_INLINE V Log1p(V x) {
  const V result = sleef::Log1p(x);
  const auto large = hn::Lt(Splat(x, 0x1p100), x);
  if (hn::AllFalse(hn::DFromV<V>(), large)) return result;
  return hn::IfThenElse(large, sleef::Log(x), result);
}

template <Primitive kPrimitive>
struct MathOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V x) const {
    if constexpr (kPrimitive <= kRound) return Exact<kPrimitive>(x);
    if constexpr (kPrimitive == kExp) return sleef::Exp(x);
    if constexpr (kPrimitive == kExpm1) return sleef::Expm1(x);
    if constexpr (kPrimitive == kLog) return sleef::Log(x);
    if constexpr (kPrimitive == kLog1p) return Log1p(x);
    if constexpr (kPrimitive == kSin) return sleef::Sin(x);
    if constexpr (kPrimitive == kCos) return sleef::Cos(x);
    if constexpr (kPrimitive == kTan) return sleef::Tan(x);
    if constexpr (kPrimitive == kAsin) return sleef::Asin(x);
    if constexpr (kPrimitive == kAcos) return sleef::Acos(x);
    if constexpr (kPrimitive == kAtan) return sleef::Atan(x);
    if constexpr (kPrimitive == kSinh || kPrimitive == kCosh) return Hyperbolic<kPrimitive>(x);
    if constexpr (kPrimitive == kTanh) return sleef::Tanh(x);
    if constexpr (kPrimitive == kErf) return sleef::Erf(x);
    if constexpr (kPrimitive == kCbrt) return sleef::Cbrt(x);
  }

  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V base, V exponent) const {
    return sleef::Pow(base, exponent);
  }
};

template <class T, Primitive... kUnary>
StepFunction FindAmong(Primitive primitive) {
  StepFunction found = nullptr;
  ((found = primitive == kUnary ? Map<MathOp<kUnary>, T, T> : found), ...);
  return found;
}

template <class T>
StepFunction FindForFloat(Primitive primitive) {
  if (primitive == kPow) return Map<MathOp<kPow>, T, T, T>;
  return FindAmong<T, kSqrt, kFloor, kCeil, kRound, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan,
                   kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kErf, kCbrt>(primitive);
}

}  // namespace

StepFunction MathStep(Primitive primitive, DType dtype) {
  if (dtype == DType::kFloat32) return FindForFloat<float>(primitive);
  return dtype == DType::kFloat64 ? FindForFloat<double>(primitive) : nullptr;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

HWY_EXPORT(MathStep);

StepFunction FindMath(Primitive primitive, DType dtype) {
  return DOPPIO_DISPATCH(MathStep)(primitive, dtype);
}

}  // namespace doppio::cpu
#endif
