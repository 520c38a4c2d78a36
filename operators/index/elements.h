#pragma once

// What the two devices' scatter kernels share.

#include <cstdint>
#include <limits>

#include "doppio/core/kernel.h"

namespace doppio {

// Row i of the updates goes to row rows[i] of Y, which starts as a copy of the data.
struct ScatterProblem {
  enum class Reduction : uint8_t { kNone, kAdd, kMul, kMax, kMin };

  explicit ScatterProblem(const OpContext& op)
      : rows(op.input(0).shape.at(0)),
        width(op.input(0).shape.at(1)),
        count(op.input(1).size()),
        reduction(static_cast<Reduction>(op.arg<int>("reduction"))) {}

  // The maximum and the minimum pass NaN on.
  template <class T>
  constexpr T Combine(T old, T update) const {
    switch (reduction) {
      case Reduction::kAdd: return static_cast<T>(Wrapping(old) + Wrapping(update));
      case Reduction::kMul: return static_cast<T>(Wrapping(old) * Wrapping(update));
      case Reduction::kMax: return update > old || IsNaN(update) ? update : old;
      case Reduction::kMin: return update < old || IsNaN(update) ? update : old;
      default: return update;
    }
  }

  int64_t rows;
  int64_t width;
  int64_t count;
  Reduction reduction;

 private:
  static constexpr bool IsNaN(auto value) {
    return !(value <= std::numeric_limits<double>::infinity());
  }
  static constexpr uint64_t Wrapping(int64_t value) { return value; }
  static constexpr auto Wrapping(auto value) { return value; }
};

// Calls `prepare(T{})` with the type in which the kernel works. Without a reduction it moves bits.
template <class Prepare>
Kernel PrepareScatterFor(const OpContext& op, const Prepare& prepare) {
  const DType dtype = op.input(0).dtype;
  if (dtype == DType::kFloat32) return prepare(float{});
  if (dtype == DType::kFloat64) return prepare(double{});
  switch (SizeOf(dtype)) {
    case 1: return prepare(uint8_t{});
    case 2: return prepare(uint16_t{});
    case 4: return prepare(uint32_t{});
    default: return prepare(int64_t{});
  }
}

}  // namespace doppio
