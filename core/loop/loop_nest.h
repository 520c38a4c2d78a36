#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "doppio/core/dtype.h"
#include "doppio/core/loop/program.h"
#include "doppio/core/shape.h"

namespace doppio {

// A bit for each axis of a domain, or each dimension of a nest.
using AxisSet = uint32_t;
constexpr AxisSet AxisBit(size_t axis) { return AxisSet{1} << axis; }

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
  // For kLoadAt: what each index is multiplied by, and how far they can lead together.
  std::array<int64_t, 3> index_strides{};
  int64_t index_reach = 0;
};

// The order of iteration that both engines execute. There is at least one dimension and one
// element. Dimensions of size 1 are gone, the rest are ordered by how the tensors lie in memory
// (the last one moves fastest), and neighbours are merged wherever every tensor and affine function
// allows.
//
// An output that takes every element, and is of the LastPhase, may have the address of an input
// with the same strides and element size that is not indexed. So all loads of an element come
// before that store. Outputs overlap nothing else.
struct LoopNest {
  Shape sizes{};
  Program program{};
  std::vector<Access> inputs{};
  std::vector<Access> outputs{};
  std::vector<Affine> affines{};
  // The dimensions over which the program reduces. An output takes every element, or has a zero
  // stride in each of these and takes one for each row.
  AxisSet row = 0;

  // Those dimensions, of a size above 1, in which the steps are not zero.
  AxisSet AxesOf(const Strides& steps) const {
    AxisSet axes = 0;
    for (size_t d = 0; d < sizes.size(); ++d)
      axes |= steps[d] != 0 && sizes[d] > 1 ? AxisBit(d) : 0;
    return axes;
  }
  bool IsOnePerRow(const Access& access) const {
    return row != 0 && (AxesOf(access.strides) & row) == 0;
  }
};

// For each instruction, the dimensions along which its value changes.
DOPPIO_API std::vector<AxisSet> Extents(const LoopNest& nest);

// The last phase in which each element is worked on.
DOPPIO_API int LastPhase(const LoopNest& nest);

// The most inputs and outputs together that fusion gives a loop. A lone operator may have more.
inline constexpr size_t kMaxFusedOperands = 32;
inline constexpr size_t kMaxReductions = 8;

// Drops, orders and merges the dimensions of a nest that has one for each axis of its domain.
DOPPIO_API LoopNest Collapse(LoopNest nest);

}  // namespace doppio
