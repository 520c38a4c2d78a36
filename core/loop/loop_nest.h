#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "doppio/core/dtype.h"
#include "doppio/core/loop/program.h"
#include "doppio/core/shape.h"

namespace doppio {

// kMax and kMin pass NaN on. The reduced dtype is int32, int64, float32 or float64.
enum class Reduction : uint8_t { kNone, kSum, kMax, kMin };

// base + the sum of steps[d] * coordinate[d].
struct Affine {
  int64_t base = 0;
  Strides steps{};

  bool operator==(const Affine&) const = default;
};

// The most that is asked of an address, and what Doppio's own allocations have.
inline constexpr size_t kAlignment = 64;

// How a loop walks one tensor.
struct Access {
  DType dtype = DType::kFloat32;  // Never a quantized one.
  Strides strides{};              // One a dimension of the nest; zero where it is broadcast.
  size_t alignment = kAlignment;  // A power of two that divides the first element's address.
};

// The order of iteration that both engines execute. There is at least one dimension and one
// element. Dimensions of size 1 are gone, the rest are ordered by how the tensors lie in memory
// (the last one moves fastest), and neighbours are merged wherever every tensor and affine function
// allows.
//
// An output may have the address of an input with the same strides and element size, so all loads
// of an element come before any store of it. Outputs overlap nothing else.
struct LoopNest {
  Shape sizes{};
  Program program{};
  std::vector<Access> inputs{};
  std::vector<Access> outputs{};
  std::vector<Affine> affines{};
  // Applies to the last output, or on a GPU the last two: each has a zero stride in every reduced
  // dimension (at least one) and never shares an input's address. The others take every element.
  Reduction reduction = Reduction::kNone;
};

// The most inputs and outputs together that fusion gives a loop. A lone operator may have more.
inline constexpr size_t kMaxFusedOperands = 32;

// Drops, orders and merges the dimensions of a nest that has one for each axis of its domain.
LoopNest Collapse(LoopNest nest);

}  // namespace doppio
