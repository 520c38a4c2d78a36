// The float32 functions that nets use most, a few times faster than SLEEF's. The coefficients are
// weighted minimax fits, lowest power first.

#if defined(DOPPIO_CORE_CPU_FLOAT_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_CORE_CPU_FLOAT_MATH_INL_H_
#undef DOPPIO_CORE_CPU_FLOAT_MATH_INL_H_
#else
#define DOPPIO_CORE_CPU_FLOAT_MATH_INL_H_
#endif

#include "doppio/core/cpu/sleef-inl.h"
#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE::float_math {

using sleef::Floats;

// ln 2 in two parts. The first is short enough that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62E4p-1F;
inline constexpr float kLn2Low = 0x1.7F7D1Cp-20F;

template <class... Rest>
HWY_INLINE Floats Polynomial(Floats x, float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(x, lowest);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(x, lowest));
  }
}

// Unlike Min, it lets NaN through on every target.
HWY_INLINE Floats AtMost(Floats x, float limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(Splat(x, limit), x);  // x86 gives the second operand if either is NaN.
#else
  return hn::IfThenElse(hn::Lt(Splat(x, limit), x), Splat(x, limit), x);
#endif
}

// Returns m and sets n, an integer plus kRounder, so that exp(x) = m * 2^n.
HWY_INLINE Floats ExpMantissa(Floats x, Floats& rounded) {
  rounded = hn::MulAdd(x, Splat(x, 1.442695F), Splat(x, kRounder));
  const Floats n = rounded - Splat(x, kRounder);
  const Floats r = hn::NegMulAdd(n, Splat(x, kLn2Low), hn::NegMulAdd(n, Splat(x, kLn2High), x));
  const Floats tail =
      Polynomial(r, 0.49999994F, 0.16666521F, 0.041668262F, 0.008368678F, 0.0013821159F);
  return hn::MulAdd(r * r, tail, r) + Splat(x, 1);
}

// 2^n, for a normal result. Only the low nine bits of n count.
template <class Bits>
HWY_INLINE Floats PowerOfTwo(Bits n) {
  return As<float>(hn::ShiftLeft<23>(n + Splat(n, 127)));
}

HWY_INLINE Floats Exp(Floats x) {
  // To underflow is slow, and masked scores would.
  const auto vanishes = hn::Lt(x, Splat(x, -104));
  Floats rounded;
  const Floats m = hn::IfThenZeroElse(
      vanishes, ExpMantissa(AtMost(hn::IfThenZeroElse(vanishes, x), 89), rounded));
  // Two factors reach the subnormal results and the largest ones.
  const auto n = As<uint32_t>(rounded);
  const auto half = hn::ShiftRight<1>(n);
  return m * PowerOfTwo(half) * PowerOfTwo(n - half);
}

HWY_INLINE Floats Sigmoid(Floats x) {
  Floats rounded;
  const Floats m = ExpMantissa(hn::Neg(AtMost(hn::Abs(x), 105)), rounded);
  // The exponent is raised by 64 and lowered again, to reach the subnormal results.
  const Floats power =
      m * PowerOfTwo(As<uint32_t>(rounded) + Splat(As<uint32_t>(x), 64)) * Splat(x, 0x1p-64F);
  return hn::IfThenElse(hn::Lt(x, Splat(x, 0)), power, Splat(x, 1)) / (Splat(x, 1) + power);
}

HWY_INLINE Floats Tanh(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 10);
  const Floats square = a * a;
  const Floats tail =
      Polynomial(square, -0.3333328F, 0.13331406F, -0.053736515F, 0.020628167F, -0.005692296F);
  Floats rounded;
  const Floats m = ExpMantissa(a + a, rounded);
  const Floats one = Splat(x, 1);
  const Floats large = one - Splat(x, 2) / hn::MulAdd(m, PowerOfTwo(As<uint32_t>(rounded)), one);
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Lt(a, Splat(x, 0.625F)), hn::MulAdd(a * square, tail, a), large), x);
}

HWY_INLINE Floats Erf(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 3.9375F);
  const Floats one = Splat(x, 1);
  const Floats tail = Polynomial(a * a, 0.12837912F, -0.37612325F, 0.11280175F, -0.026711227F,
                                 0.004917484F, -0.0005631216F);
  // The fourth root of erfc is flat enough for a polynomial, so no exp is needed.
  const Floats root =
      Polynomial(a - one, 0.6297695F, -0.4154854F, 0.004324187F, 0.05081028F, -0.0037299066F,
                 -0.005490144F, 0.0013263708F, 2.2565382e-05F, -2.5127822e-05F);
  const Floats square = root * root;
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Lt(a, one), hn::MulAdd(a, tail, a), hn::NegMulAdd(square, square, one)),
      x);
}

// core/expr/normal_cdf.cc has the form.
HWY_INLINE Floats NormalCdf(Floats x) {
  const Floats a = AtMost(hn::Abs(x), 15);
  const Floats inverse = Splat(x, 1) / (a + Splat(x, 3));
  const Floats fit = Polynomial(hn::MulSub(a, inverse, Splat(x, 0.5F)), 0.729083655F, -1.01866386F,
                                0.920080053F, -0.378093461F, -0.167773378F, 0.222250522F,
                                0.0701244349F, -0.118599716F, -0.0738229363F);
  Floats rounded;
  const Floats m = ExpMantissa(a * a * Splat(x, -0.5F), rounded);
  // The exponent is raised by 64 and lowered again, to reach the subnormal results.
  const Floats scale = PowerOfTwo(As<uint32_t>(rounded) + Splat(As<uint32_t>(x), 64));
  const Floats tail = (fit * inverse) * (m * scale) * Splat(x, 0x1p-64F);
  return hn::IfThenElse(hn::Lt(x, Splat(x, 0)), tail, Splat(x, 1) - tail);
}

HWY_INLINE Floats Log(Floats x) {
  // x = (1 + f) * 2^n, with 1 + f from sqrt(1/2) to sqrt(2).
  const auto bits = As<uint32_t>(x);
  const auto exponent = hn::ShiftRight<23>(As<int32_t>(bits - Splat(bits, 0x3F3504F3)));
  const Floats f = As<float>(bits - hn::ShiftLeft<23>(As<uint32_t>(exponent))) - Splat(x, 1);
  const Floats n = hn::ConvertTo(hn::DFromV<Floats>(), exponent);
  const Floats tail = Polynomial(f, -0.4999999F, 0.33333948F, -0.25001788F, 0.1996216F,
                                 -0.16569926F, 0.14916606F, -0.14310732F, 0.08742213F);
  const Floats result =
      hn::MulAdd(n, Splat(x, kLn2High), hn::MulAdd(f * f, tail, n * Splat(x, kLn2Low)) + f);
  const auto is_normal =
      hn::And(hn::Le(Splat(x, 0x1p-126F), x), hn::Le(x, Splat(x, hwy::HighestValue<float>())));
  if (hn::AllTrue(hn::DFromV<Floats>(), is_normal)) return result;
  return hn::IfThenElse(is_normal, result, sleef::Log(x));
}

}  // namespace doppio::cpu::HWY_NAMESPACE::float_math
HWY_AFTER_NAMESPACE();

#endif
