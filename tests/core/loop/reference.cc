#include "doppio/tests/core/loop/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

namespace doppio::test {
namespace {

using enum Primitive;

struct FloatFormat {
  int fraction_bits;
  int bias;

  // The exponent of the last place of `x`.
  int Quantum(long double x) const { return std::max(std::ilogb(x), 1 - bias) - fraction_bits; }
};

FloatFormat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return {10, 15};
    case DType::kBFloat16: return {7, 127};
    case DType::kFloat32: return {23, 127};
    default: return {52, 1023};
  }
}

long double DecodeHalf(FloatFormat format, uint64_t bits) {
  const int exponent = static_cast<int>((bits & 0x7FFF) >> format.fraction_bits);
  const int one = 1 << format.fraction_bits;
  const int fraction = static_cast<int>(bits) % one;
  float magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent <= 2 * format.bias) {
    magnitude = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? one : 0)),
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint64_t EncodeHalf(FloatFormat format, long double x) {
  const uint64_t sign = std::signbit(x) ? 0x8000 : 0;
  const uint64_t infinity = (2ULL * format.bias + 1) << format.fraction_bits;
  if (std::isnan(x)) return sign | 0x7FFF;
  if (std::isinf(x)) return sign | infinity;
  const int quantum = format.Quantum(x);
  const auto units = static_cast<uint64_t>(std::rint(std::scalbn(std::abs(x), -quantum)));
  const uint64_t binades = quantum + format.fraction_bits + format.bias - 1;
  return sign | std::min((binades << format.fraction_bits) + units, infinity);
}

template <class T>
T Saturate(long double x) {
  using Limits = std::numeric_limits<T>;
  return std::isnan(x) ? 0
                       : static_cast<T>(std::clamp<long double>(x, Limits::min(), Limits::max()));
}

template <class T>
uint64_t RoundToOdd(long double x) {
  T value = static_cast<T>(x);
  if (std::isnan(x) || value == x) return ToBits(value);
  if (std::abs(value) > std::abs(x)) value = std::nextafter(value, T{0});
  return ToBits(value) | 1;
}

uint64_t Wrap(DType dtype, uint64_t bits) { return bits & ~0ULL >> (64 - 8 * SizeOf(dtype)); }

template <class T>
uint64_t FloatArithmetic(Primitive primitive, T a, T b) {
  switch (primitive) {
    case kAdd: return ToBits(a + b);
    case kSub: return ToBits(a - b);
    case kMul: return ToBits(a * b);
    case kDiv: return ToBits(a / b);
    default: return ToBits(std::sqrt(a));
  }
}

std::optional<uint64_t> Arithmetic(Primitive primitive, DType dtype, uint64_t a, uint64_t b) {
  if (dtype == DType::kFloat32) {
    return FloatArithmetic(primitive, FromBits<float>(a), FromBits<float>(b));
  }
  if (dtype == DType::kFloat64) {
    return FloatArithmetic(primitive, FromBits<double>(a), FromBits<double>(b));
  }
  if (primitive == kAdd) return Wrap(dtype, a + b);
  if (primitive == kSub) return Wrap(dtype, a - b);
  if (primitive == kMul) return Wrap(dtype, a * b);
  const auto divisor = static_cast<int64_t>(ToNumber(dtype, b));
  if (divisor == 0) return std::nullopt;
  return Wrap(dtype, divisor == -1 ? -a : static_cast<int64_t>(ToNumber(dtype, a)) / divisor);
}

uint64_t QuantizeOne(DType dtype, float x, float inverse_scale, int32_t zero_point) {
  const float scaled = x * inverse_scale;
  const float steps = (std::isnan(scaled) ? 0 : std::rint(scaled)) + static_cast<float>(zero_point);
  return dtype == DType::kInt8 ? ToBits(Saturate<int8_t>(steps)) : Saturate<uint8_t>(steps);
}

}  // namespace

long double ToNumber(DType dtype, uint64_t bits) {
  return VisitDType(dtype, [&]<class T>(T) -> long double {
    if constexpr (std::is_arithmetic_v<T>) {
      return FromBits<T>(bits);
    } else {
      return DecodeHalf(FormatOf(dtype), bits);
    }
  });
}

uint64_t FromNumber(DType dtype, long double number) {
  if (dtype == DType::kBool) return number != 0 ? 1 : 0;
  if (dtype == DType::kFloat32) return ToBits(static_cast<float>(number));
  if (dtype == DType::kFloat64) return ToBits(static_cast<double>(number));
  if (kHalfTypes.contains(dtype)) return EncodeHalf(FormatOf(dtype), number);
  return Wrap(dtype, Saturate<int64_t>(number));
}

std::optional<uint64_t> ApplyPrimitive(const Instruction& instruction, DType operand,
                                       const std::array<uint64_t, 3>& args) {
  const DType dtype = instruction.dtype;
  const auto [a, b, c] = args;
  const auto x = [&] { return ToNumber(operand, args[0]); };
  const auto y = [&] { return ToNumber(operand, args[1]); };
  const uint64_t sign = 1ULL << (8 * SizeOf(dtype) - 1);
  switch (instruction.primitive) {
    case kCast:
      if (kFloatTypes.contains(operand) && dtype == DType::kInt32) {
        return ToBits(Saturate<int32_t>(x()));
      }
      return FromNumber(dtype, x());
    case kCastToOdd:
      return dtype == DType::kFloat32 ? RoundToOdd<float>(x()) : RoundToOdd<double>(x());
    case kAdd:
    case kSub:
    case kMul:
    case kDiv:
    case kSqrt: return Arithmetic(instruction.primitive, dtype, a, b);
    case kMin: return x() < y() || std::isnan(x()) ? a : b;
    case kMax: return x() > y() || std::isnan(x()) ? a : b;
    case kNeg: return a ^ sign;
    case kAbs: return a & ~sign;
    case kEq: return x() == y();
    case kNe: return x() != y();
    case kLt: return x() < y();
    case kLe: return x() <= y();
    case kSelect: return a != 0 ? b : c;
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kCheckIndex: return a < b ? std::optional(a) : std::nullopt;
    case kShiftRight: return a >> instruction.immediate;
    case kQuantize:
      return QuantizeOne(dtype, FromBits<float>(a), FromBits<float>(b), FromBits<int32_t>(c));
    case kDequantize:
      return ToBits(static_cast<float>(x() - FromBits<int32_t>(c)) * FromBits<float>(b));
    default: return FromNumber(dtype, ApplyMath(instruction.primitive, x(), y()));
  }
}

long double ApplyMath(Primitive primitive, long double x, long double y) {
  switch (primitive) {
    case kSqrt: return std::sqrt(x);
    case kFloor: return std::floor(x);
    case kCeil: return std::ceil(x);
    case kRound: return std::rint(x);
    case kExp: return std::exp(x);
    case kExpm1: return std::expm1(x);
    case kLog: return std::log(x);
    case kLog1p: return std::log1p(x);
    case kSin: return std::sin(x);
    case kCos: return std::cos(x);
    case kTan: return std::tan(x);
    case kAsin: return std::asin(x);
    case kAcos: return std::acos(x);
    case kAtan: return std::atan(x);
    case kSinh: return std::sinh(x);
    case kCosh: return std::cosh(x);
    case kTanh: return std::tanh(x);
    case kErf: return std::erf(x);
    case kCbrt: return std::cbrt(x);
    // glibc's long double pow(-inf, -2^63) is inf, not 0.
    default:
      return std::isinf(x) ? std::pow(static_cast<double>(x), static_cast<double>(y))
                           : std::pow(x, y);
  }
}

double UlpError(DType dtype, uint64_t bits, long double exact) {
  const long double value = ToNumber(dtype, bits);
  if (std::isnan(value) || std::isnan(exact)) {
    return std::isnan(value) && std::isnan(exact) ? 0 : INFINITY;
  }
  if (exact == 0 || std::isinf(value) || std::isinf(exact)) {
    return bits == FromNumber(dtype, exact) ? 0 : INFINITY;
  }
  return static_cast<double>(std::scalbn(std::abs(value - exact), -FormatOf(dtype).Quantum(exact)));
}

}  // namespace doppio::test
