// Steps for roots, rounding and transcendental functions.

#include <array>
#include <cmath>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/math.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/float_math-inl.h"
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

template <Primitive kPrimitive>
double FromLibm(double x, double y) {
  if constexpr (kPrimitive == kExp) return std::exp(x);
  if constexpr (kPrimitive == kExpm1) return std::expm1(x);
  if constexpr (kPrimitive == kLog1p) return std::log1p(x);
  if constexpr (kPrimitive == kSinh) return std::sinh(x);
  if constexpr (kPrimitive == kCosh) return std::cosh(x);
  return std::pow(x, y);
}

template <class V>
HWY_NOINLINE V Recompute(V result, V doubtful, V x, V y, double (*function)(double, double)) {
  using T = hn::TFromV<V>;
  const hn::DFromV<V> d;
  std::array<std::array<T, HWY_LANES(T)>, 4> lanes;
  auto& [results, flags, xs, ys] = lanes;
  hn::StoreU(result, d, results.data());
  hn::StoreU(doubtful, d, flags.data());
  hn::StoreU(x, d, xs.data());
  hn::StoreU(y, d, ys.data());
  for (size_t i = 0; i < results.size(); ++i) {
    if (flags[i] != 0) results[i] = static_cast<T>(function(xs[i], ys[i]));
  }
  return hn::LoadU(d, results.data());
}

// Some of SLEEF 3.5's functions overflow too early, and its pow goes wrong for huge exponents. The
// C library decides those few lanes.
template <Primitive kPrimitive, class V>
HWY_INLINE V Checked(V result, V x, V y) {
  const V largest = Splat(x, hwy::HighestValue<hn::TFromV<V>>());
  auto doubtful = hn::AndNot(hn::Le(hn::Abs(result), largest), hn::Le(hn::Abs(x), largest));
  if constexpr (kPrimitive == kPow)
    doubtful = hn::Or(doubtful, hn::Lt(Splat(y, 0x1p16), hn::Abs(y)));
  if (hn::AllFalse(hn::DFromV<V>(), doubtful)) return result;
  return Recompute(result, hn::IfThenElseZero(doubtful, largest), x, y, FromLibm<kPrimitive>);
}

template <Primitive kPrimitive>
struct MathOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V x) const {
    if constexpr (kPrimitive <= kRound) return Exact<kPrimitive>(x);
    if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
      if constexpr (kPrimitive == kExp) return float_math::Exp(x);
      if constexpr (kPrimitive == kLog) return float_math::Log(x);
      if constexpr (kPrimitive == kTanh) return float_math::Tanh(x);
      if constexpr (kPrimitive == kErf) return float_math::Erf(x);
      if constexpr (kPrimitive == kSigmoid) return float_math::Sigmoid(x);
      if constexpr (kPrimitive == kNormalCdf) return float_math::NormalCdf(x);
    }
    if constexpr (kPrimitive == kExp) return Checked<kExp>(sleef::Exp(x), x, x);
    if constexpr (kPrimitive == kExpm1) return Checked<kExpm1>(sleef::Expm1(x), x, x);
    if constexpr (kPrimitive == kLog) return sleef::Log(x);
    if constexpr (kPrimitive == kLog1p) return Checked<kLog1p>(sleef::Log1p(x), x, x);
    if constexpr (kPrimitive == kSin) return sleef::Sin(x);
    if constexpr (kPrimitive == kCos) return sleef::Cos(x);
    if constexpr (kPrimitive == kTan) return sleef::Tan(x);
    if constexpr (kPrimitive == kAsin) return sleef::Asin(x);
    if constexpr (kPrimitive == kAcos) return sleef::Acos(x);
    if constexpr (kPrimitive == kAtan) return sleef::Atan(x);
    if constexpr (kPrimitive == kSinh) return Checked<kSinh>(sleef::Sinh(x), x, x);
    if constexpr (kPrimitive == kCosh) return Checked<kCosh>(sleef::Cosh(x), x, x);
    if constexpr (kPrimitive == kTanh) return sleef::Tanh(x);
    if constexpr (kPrimitive == kErf) return sleef::Erf(x);
    if constexpr (kPrimitive == kCbrt) return sleef::Cbrt(x);
  }

  template <class D, class V>
  HWY_INLINE V operator()(D d, V base, V exponent) const {
    const auto is_square = hn::Eq(exponent, Splat(base, 2));
    const auto is_product = hn::Or(is_square, hn::Eq(exponent, Splat(base, 3)));
    const V product = hn::IfThenElse(is_square, base * base, base * base * base);
    if (hn::AllTrue(d, is_product)) return product;
    return hn::IfThenElse(is_product, product,
                          Checked<kPow>(sleef::Pow(base, exponent), base, exponent));
  }
};

template <bool kHasBias, bool kHasResidual>
struct GeluOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V floor, V bias, V residual) const {
    const V x = kHasBias ? a + bias : a;
    const V y = Binary<kMax>(x, floor) * float_math::NormalCdf(x);
    return kHasResidual ? y + residual : y;
  }
};

template <bool kHasBias, bool kHasResidual>
constexpr VectorFunction kGelu =
    Map<GeluOp<kHasBias, kHasResidual>, float, float, float, float, float>;

template <class T, Primitive... kUnary>
VectorFunction FindAmong(Primitive primitive) {
  VectorFunction found = nullptr;
  ((found = primitive == kUnary ? Map<MathOp<kUnary>, T, T> : found), ...);
  return found;
}

template <class T>
VectorFunction FindForFloat(Primitive primitive) {
  if (primitive == kPow) return Map<MathOp<kPow>, T, T, T>;
  return FindAmong<T, kSqrt, kFloor, kCeil, kRound, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan,
                   kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kErf, kCbrt>(primitive);
}

}  // namespace

VectorFunction GeluStep(bool has_bias, bool has_residual) {
  if (has_bias) return has_residual ? kGelu<true, true> : kGelu<true, false>;
  return has_residual ? kGelu<false, true> : kGelu<false, false>;
}

VectorFunction MathStep(Primitive primitive, DType dtype) {
  if (primitive == kSigmoid) return Map<MathOp<kSigmoid>, float, float>;
  if (primitive == kNormalCdf) return Map<MathOp<kNormalCdf>, float, float>;
  if (dtype == DType::kFloat32) return FindForFloat<float>(primitive);
  return dtype == DType::kFloat64 ? FindForFloat<double>(primitive) : nullptr;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

VectorFunction FindGelu(bool has_bias, bool has_residual) {
  return DOPPIO_DISPATCH(GeluStep)(has_bias, has_residual);
}

VectorFunction FindMath(Primitive primitive, DType dtype) {
  return DOPPIO_DISPATCH(MathStep)(primitive, dtype);
}

}  // namespace doppio::cpu
#endif
