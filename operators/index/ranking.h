#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace doppio {

// An integer that sorts as the value does. Both zeros are one, and NaN is above everything.
template <class T>
constexpr int64_t RankKey(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    constexpr Bits kHighest = std::numeric_limits<Bits>::max();
    const auto bits = std::bit_cast<Bits>(value);
    const Bits magnitude = bits & kHighest;
    if (magnitude > std::bit_cast<Bits>(std::numeric_limits<T>::infinity())) return kHighest;
    return bits < 0 ? -magnitude : magnitude;
  }
}

// An element of a row. Of equal values, the first ranks higher.
struct Ranked {
  int64_t key;
  int64_t index;

  constexpr bool IsAbove(const Ranked& other) const {
    return key != other.key ? key > other.key : index < other.index;
  }
};

}  // namespace doppio
