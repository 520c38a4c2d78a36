#include "doppio/operators/common/random_bits.h"

#include <limits>
#include <numbers>

namespace doppio {
namespace {

// These three take the bits of int64 as unsigned.
Expr LowHalf(const Expr& x) { return x & 0xFFFFFFFF; }

Expr IsBelow(const Expr& a, const Expr& b) {
  constexpr int64_t kSignBit = std::numeric_limits<int64_t>::min();
  return (a ^ kSignBit) < (b ^ kSignBit);
}

// The upper 64 bits of a * b.
Expr HighProduct(const Expr& a, const Expr& b) {
  const Expr a_high = ShiftRight(a, 32);
  const Expr b_high = ShiftRight(b, 32);
  const Expr first = a_high * LowHalf(b) + ShiftRight(LowHalf(a) * LowHalf(b), 32);
  const Expr second = LowHalf(a) * b_high + LowHalf(first);
  return a_high * b_high + ShiftRight(first, 32) + ShiftRight(second, 32);
}

}  // namespace

// SplitMix64 (Steele, Lea and Flood, 2014, with Stafford's mixer 13), whose state after n steps is
// key + n * gamma. Each draw takes its own run of 2^56 steps.
Expr RandomSource::Bits() {
  constexpr uint64_t kGamma = 0x9E3779B97F4A7C15;
  Expr z = position_ * kGamma + (key_ + ((draws_++ << 56) + 1) * kGamma);
  z = (z ^ ShiftRight(z, 30)) * 0xBF58476D1CE4E5B9;
  z = (z ^ ShiftRight(z, 27)) * 0x94D049BB133111EB;
  return z ^ ShiftRight(z, 31);
}

Expr RandomSource::Unit(DType dtype) {
  if (dtype == DType::kFloat64) return Cast(ShiftRight(Bits(), 64 - 53), dtype) * 0x1p-53;
  return Cast(Cast(ShiftRight(Bits(), 64 - 24), DType::kInt32), dtype) * 0x1p-24;
}

// The transform of Box and Muller.
Expr RandomSource::Normal(DType dtype) {
  const Expr radius = Sqrt(-2 * Log(1 - Unit(dtype)));
  return radius * Cos(Unit(dtype) * (2 * std::numbers::pi));
}

// Scales a random fraction by the count of values. With 64 bits for a count of up to 2^32, and 128
// for more, no value's chance is off by more than one part in 2^32.
Expr RandomSource::Integer(const Expr& low, const Expr& high) {
  const Expr first = Cast(low, DType::kInt64);
  const Expr count = Cast(high, DType::kInt64) - first + 1;
  const Expr fraction = Bits();
  Expr offset = HighProduct(fraction, count);
  if (low.dtype() == DType::kInt64) {
    const Expr rest = fraction * count;
    const Expr carry = IsBelow(rest + HighProduct(Bits(), count), rest);
    // A count of 2^64 has wrapped to 0.
    offset = Where(count == 0, fraction, offset + Cast(carry, DType::kInt64));
  }
  return Cast(first + offset, low.dtype());
}

}  // namespace doppio
