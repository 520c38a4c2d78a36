// What every generated kernel starts with. NVRTC compiles it with no headers.

using u8 = unsigned char;  // A bool too.
using i8 = signed char;
using u16 = unsigned short;  // The bits of a half too.
using i16 = short;
using u32 = unsigned;
using i32 = int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __forceinline__
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// The low bytes of `from`.
template <class To, class From>
INLINE To Bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Division by a number that the host has prepared, for dividends whose top bit is clear.
INLINE u32 Quotient(u32 n, u32 magic, u32 shift) { return (__umulhi(n, magic) + n) >> shift; }
INLINE u64 Quotient(u64 n, u64 magic, u32 shift) { return (__umul64hi(n, magic) + n) >> shift; }

// A kernel may be started before those that it depends on have ended, and calls this before it
// touches memory. The next may then start in the same way.
INLINE void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Memory.

template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T lanes[kCount];
};

// Consecutive elements, moved in pieces of kPiece bytes. They stay packed until they are used, so
// that a thread can issue all its loads before it waits for one.
template <class T, int kCount, int kPiece>
struct Packed {
  static constexpr int kWords = kPiece / 4;
  static constexpr int kPieces = sizeof(T) * kCount / kPiece;
  using Piece = Vector<u32, kWords>;

  INLINE void Load(int piece, const T* from) { pieces[piece] = *(const Piece*)from; }
  INLINE void Store(int piece, T* to) const { *(Piece*)to = pieces[piece]; }
  INLINE u32& Word(int i) { return pieces[i / kWords].lanes[i % kWords]; }

  INLINE T operator[](int j) {
    if constexpr (sizeof(T) == 8) {
      return Bits<T>(u64(Word(2 * j + 1)) << 32 | Word(2 * j));
    } else if constexpr (sizeof(T) == 1 && T(-1) > 0) {
      const u32 byte = __byte_perm(Word(j / 4), 0, 0x4440 + j % 4);
      __builtin_assume(byte < 256);
      return byte;
    } else {
      return Bits<T>(Word(j * sizeof(T) / 4) >> j * sizeof(T) % 4 * 8);
    }
  }

  INLINE void Set(int j, T value) {
    if constexpr (sizeof(T) == 8) {
      Word(2 * j) = Bits<u32>(value);
      Word(2 * j + 1) = Bits<u64>(value) >> 32;
    } else if constexpr (sizeof(T) == 4) {
      Word(j) = Bits<u32>(value);
    } else if constexpr (sizeof(T) == 2) {
      Word(j / 2) = j % 2 == 0 ? value : __byte_perm(Word(j / 2), value, 0x5410);
    } else {
      const u32 selector = j % 4 == 1 ? 0x3240 : j % 4 == 2 ? 0x3410 : 0x4210;
      Word(j / 4) = j % 4 == 0 ? value : __byte_perm(Word(j / 4), value, selector);
    }
  }

  Piece pieces[kPieces];
};

// Primitives that are more than one expression.

INLINE float FromFloat16(u16 half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}
INLINE u16 ToFloat16(float x) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}
INLINE float FromBFloat16(u16 half) { return Bits<float>(u32(half) << 16); }
INLINE u16 ToBFloat16(float x) {
  const u32 bits = Bits<u32>(x);
  return x != x ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The instructions saturate, but only the one from float32 takes NaN to 0.
INLINE i32 ToInt32(float x) { return __float2int_rz(x); }
INLINE i32 ToInt32(double x) { return x != x ? 0 : __double2int_rz(x); }
INLINE i64 ToInt64(double x) { return x != x ? 0 : __double2ll_rz(x); }

INLINE double ToOdd(i64 x) {
  const double near = __ll2double_rz(x);
  return Bits<double>(Bits<u64>(near) | (__double2ll_rz(near) != x));
}
INLINE float ToOdd(double x) {
  const float near = __double2float_rz(x);
  return Bits<float>(Bits<u32>(near) | (near != x));
}

// core/expr/normal_cdf.cc has the form. It takes half the instructions of CUDA's normcdff.
INLINE float NormalCdf(float x) {
  const float a = fabsf(x) > 15.0f ? 15.0f : fabsf(x);
  const float inverse = __fdividef(1.0f, a + 3.0f);
  const float offset = fmaf(a, inverse, -0.5f);
  const float highest_power_first[] = {-0.0738229363f, -0.118599716f, 0.0701244349f,
                                       0.222250522f,   -0.167773378f, -0.378093461f,
                                       0.920080053f,   -1.01866386f,  0.729083655f};
  float fit = highest_power_first[0];
  FOR(i, 8) fit = fmaf(fit, offset, highest_power_first[i + 1]);
  const float tail = fit * inverse * expf(a * a * -0.5f);
  return x < 0.0f ? tail : 1.0f - tail;
}

INLINE float Sigmoid(float x) {
  const float power = expf(-fabsf(x));
  return __fdividef(x < 0.0f ? power : 1.0f, 1.0f + power);
}

INLINE float Power(float x, float y) { return y == 2 ? x * x : y == 3 ? x * x * x : powf(x, y); }
INLINE double Power(double x, double y) { return y == 2 ? x * x : y == 3 ? x * x * x : pow(x, y); }

INLINE float Neg(float x) { return Bits<float>(Bits<u32>(x) ^ 1U << 31); }
INLINE double Neg(double x) { return Bits<double>(Bits<u64>(x) ^ 1ULL << 63); }
INLINE float Abs(float x) { return Bits<float>(Bits<u32>(x) & ~0U >> 1); }
INLINE double Abs(double x) { return Bits<double>(Bits<u64>(x) & ~0ULL >> 1); }

template <class T>
INLINE T Min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
INLINE T Max(T a, T b) {
  return a > b || a != a ? a : b;
}

// a / b, with the same bits. The compiler takes the reciprocal once for all that share b, and one
// correction by the exact remainder then rounds rightly, unless something leaves the normal range.
INLINE float DivideByShared(float a, float b) {
  const float inverse = fabsf(b) >= 0x1p-30f && fabsf(b) <= 0x1p30f ? 1.0f / b : 0.0f;
  const float guess = a * inverse;
  float quotient = fmaf(fmaf(-b, guess, a), inverse, guess);
  if (!(fabsf(guess) >= 0x1p-70f && fabsf(guess) <= 0x1p70f)) [[unlikely]]
    quotient = a / b;
  return quotient;
}

template <class T>
INLINE T DivideIntegers(T a, T b) {
  return b == 0 || b == -1 ? T(0 - u64(a)) : a / b;
}

template <int kLowest>
INLINE i32 Quantize(float x, float inverse_scale, i32 zero_point) {
  i32 steps;  // Saturated to 16 bits, so that the sum cannot overflow.
  asm("cvt.rni.s16.f32 %0, %1;" : "=r"(steps) : "f"(x * inverse_scale));
  return max(min(steps + zero_point, kLowest + 255), kLowest);
}

// The integer units would be the limit, so the floating-point ones take the difference: next to
// 1.5 * 2^23, a float's bits count whole numbers.
INLINE float Dequantize(i32 q, float scale, i32 zero_point) {
  constexpr i32 kBias = 0x4B400000;
  return (Bits<float>(kBias + q) - Bits<float>(kBias + zero_point)) * scale;
}
