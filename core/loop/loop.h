#pragma once

#include <vector>

#include "doppio/core/loop/loop_nest.h"
#include "doppio/core/loop/program.h"
#include "doppio/core/shape.h"

namespace doppio {

// For each dimension of a tensor, the axis of a loop's domain along which it runs, or kNoAxis if
// its size is 1. Broadcasts and transposes are both such maps, so fusion only composes them.
using AxisMap = std::vector<int>;
inline constexpr int kNoAxis = -1;

AxisMap IdentityMap(const Shape& shape);
// The map of a tensor of `shape`, which differs from the one that `map` is for only by ones.
AxisMap ReshapeMap(const AxisMap& map, const Shape& shape);
// Steps along a tensor's dimensions, as steps along the axes of a domain of rank `rank`.
Strides StepsInDomain(const Strides& steps, const AxisMap& map, size_t rank);

// A program for each point of a domain, apart from where its tensors lie in memory.
struct Loop {
  Shape domain{};
  Program program{};
  std::vector<AxisMap> inputs{};
  std::vector<AxisMap> outputs{};
  std::vector<Affine> affines{};
  Reduction reduction = Reduction::kNone;  // Of the last outputs, over the axes that they lack.

  bool operator==(const Loop&) const = default;
};

// Copies a tensor's elements.
Loop CopyLoop(DType dtype, const Shape& shape);

// Simplifies the program, and drops the inputs and affine functions that it no longer uses.
// Returns the old number of each input that is left.
std::vector<int> Prune(Loop& loop);

// The order of iteration for tensors with these strides, one for each of their own dimensions. The
// domain is not empty.
LoopNest Bind(const Loop& loop, std::vector<Access> inputs, std::vector<Access> outputs);

}  // namespace doppio
