// SLEEF's functions on Highway's whole vectors.

#if defined(DOPPIO_CORE_CPU_SLEEF_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_CORE_CPU_SLEEF_INL_H_
#undef DOPPIO_CORE_CPU_SLEEF_INL_H_
#else
#define DOPPIO_CORE_CPU_SLEEF_INL_H_
#endif

#include <cstddef>
#include <cstring>

#include "doppio/core/cpu/vectors-inl.h"

// These are the deterministic variants: in the others, a lane's result can depend on its
// neighbours. sleef.h declares only what the command line's instruction set allows.
#undef DOPPIO_SLEEF_FLOAT
#undef DOPPIO_SLEEF_DOUBLE
#undef DOPPIO_SLEEF_IN_PIECES
// Clang passes wider vectors than the command line allows in memory, where SLEEF does not look.
#if HWY_TARGET == HWY_SSE4 || (defined(__clang__) && HWY_TARGET <= HWY_AVX2)
#define DOPPIO_SLEEF_IN_PIECES
#define DOPPIO_SLEEF_FLOAT(name) Sleef_cinz_##name##f4_u10sse4
#define DOPPIO_SLEEF_DOUBLE(name) Sleef_cinz_##name##d2_u10sse4
#elif HWY_TARGET == HWY_AVX3
#define DOPPIO_SLEEF_FLOAT(name) Sleef_finz_##name##f16_u10avx512f
#define DOPPIO_SLEEF_DOUBLE(name) Sleef_finz_##name##d8_u10avx512f
#elif HWY_TARGET == HWY_AVX2
#define DOPPIO_SLEEF_FLOAT(name) Sleef_finz_##name##f8_u10avx2
#define DOPPIO_SLEEF_DOUBLE(name) Sleef_finz_##name##d4_u10avx2
#elif HWY_TARGET == HWY_NEON
#define DOPPIO_SLEEF_FLOAT(name) Sleef_finz_##name##f4_u10advsimd
#define DOPPIO_SLEEF_DOUBLE(name) Sleef_finz_##name##d2_u10advsimd
#else
#define DOPPIO_SLEEF_FLOAT(name) Sleef_cinz_##name##f1_u10purec
#define DOPPIO_SLEEF_DOUBLE(name) Sleef_cinz_##name##d1_u10purec
#endif

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE::sleef {

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;
#ifdef DOPPIO_SLEEF_IN_PIECES
using RawFloats = __m128;
using RawDoubles = __m128d;
#else
using RawFloats = decltype(Floats::raw);
using RawDoubles = decltype(Doubles::raw);
#endif

template <class Raw, class V>
HWY_INLINE Raw PieceOf(const V& whole, size_t at) {
  Raw piece;
  std::memcpy(&piece, reinterpret_cast<const std::byte*>(&whole.raw) + at, sizeof piece);
  return piece;
}

template <class Raw, class... Raws, class V, class... More>
HWY_INLINE V Call(Raw (*function)(Raws...), V x, More... more) {
  V result = x;
  for (size_t at = 0; at < sizeof x.raw; at += sizeof(Raw)) {
    const Raw piece = function(PieceOf<Raw>(x, at), PieceOf<Raw>(more, at)...);
    std::memcpy(reinterpret_cast<std::byte*>(&result.raw) + at, &piece, sizeof piece);
  }
  return result;
}

#define DOPPIO_SLEEF_UNARY(Name, name)                                           \
  extern "C" RawFloats DOPPIO_SLEEF_FLOAT(name)(RawFloats);                      \
  extern "C" RawDoubles DOPPIO_SLEEF_DOUBLE(name)(RawDoubles);                   \
  HWY_INLINE Floats Name(Floats x) { return Call(DOPPIO_SLEEF_FLOAT(name), x); } \
  HWY_INLINE Doubles Name(Doubles x) { return Call(DOPPIO_SLEEF_DOUBLE(name), x); }

DOPPIO_SLEEF_UNARY(Exp, exp)
DOPPIO_SLEEF_UNARY(Expm1, expm1)
DOPPIO_SLEEF_UNARY(Log, log)
DOPPIO_SLEEF_UNARY(Log1p, log1p)
DOPPIO_SLEEF_UNARY(Sin, sin)
DOPPIO_SLEEF_UNARY(Cos, cos)
DOPPIO_SLEEF_UNARY(Tan, tan)
DOPPIO_SLEEF_UNARY(Asin, asin)
DOPPIO_SLEEF_UNARY(Acos, acos)
DOPPIO_SLEEF_UNARY(Atan, atan)
DOPPIO_SLEEF_UNARY(Sinh, sinh)
DOPPIO_SLEEF_UNARY(Cosh, cosh)
DOPPIO_SLEEF_UNARY(Tanh, tanh)
DOPPIO_SLEEF_UNARY(Erf, erf)
DOPPIO_SLEEF_UNARY(Cbrt, cbrt)

#undef DOPPIO_SLEEF_UNARY

extern "C" RawFloats DOPPIO_SLEEF_FLOAT(pow)(RawFloats, RawFloats);
extern "C" RawDoubles DOPPIO_SLEEF_DOUBLE(pow)(RawDoubles, RawDoubles);
HWY_INLINE Floats Pow(Floats x, Floats y) { return Call(DOPPIO_SLEEF_FLOAT(pow), x, y); }
HWY_INLINE Doubles Pow(Doubles x, Doubles y) { return Call(DOPPIO_SLEEF_DOUBLE(pow), x, y); }

}  // namespace doppio::cpu::HWY_NAMESPACE::sleef
HWY_AFTER_NAMESPACE();

#endif
