#pragma once

#include <algorithm>
#include <vector>

#include "doppio/core/loop/loop_nest.h"
#include "doppio/core/loop/program.h"
#include "doppio/core/shape.h"
#include "doppio/core/tensor.h"

namespace doppio {

// For each dimension of a tensor, the axis of a loop's domain along which it runs, or kNoAxis if
// its size is 1. Broadcasts and transposes are both such maps, so fusion only composes them.
using AxisMap = std::vector<int>;
inline constexpr int kNoAxis = -1;

// In place of an axis: the dimension is chosen by this operand of a kLoadAt.
constexpr int ByIndex(int operand) { return kNoAxis - 1 - operand; }
inline bool IsIndexed(const AxisMap& map) {
  return std::ranges::any_of(map, [](int axis) { return axis < kNoAxis; });
}

AxisSet AxesOf(const AxisMap& map);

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
  AxisSet row = 0;  // The axes over which the program reduces.

  bool operator==(const Loop&) const = default;
};

// Copies a tensor's elements.
Loop CopyLoop(DType dtype, const Shape& shape);

// Simplifies the program, and drops the inputs and affine functions that it no longer uses.
// Returns the old number of each input that is left.
std::vector<int> Prune(Loop& loop);

// How a tensor lies in memory.
struct Placement {
  const TensorSpec* spec;
  const Strides* strides;
  size_t alignment;
};

// The order of iteration for these tensors. The domain is not empty.
LoopNest Bind(const Loop& loop, const std::vector<Placement>& inputs,
              const std::vector<Placement>& outputs);

}  // namespace doppio
