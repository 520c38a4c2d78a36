#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "doppio/core/loop/program.h"

// What each primitive means, one element at a time. An element is the low bytes of a uint64_t.
namespace doppio::test {

template <class T>
uint64_t ToBits(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
T FromBits(uint64_t bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

// Exact for every dtype.
long double ToNumber(DType dtype, uint64_t bits);
// Rounds to nearest even for a float; truncates, saturates at int64 and wraps for an integer.
uint64_t FromNumber(DType dtype, long double number);

// Any primitive but a source or a constant. Nothing for an integer division by zero.
std::optional<uint64_t> ApplyPrimitive(const Instruction& instruction, DType operand,
                                       const std::array<uint64_t, 3>& args);
// A primitive from kSqrt on, with more precision than float64 has.
long double ApplyMath(Primitive primitive, long double x, long double y);

// How far a float is from `exact`, in units of the last place. Infinite if just one is NaN, or
// they are zeros of different signs.
double UlpError(DType dtype, uint64_t bits, long double exact);

}  // namespace doppio::test
