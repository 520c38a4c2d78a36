#include "doppio/core/cuda/codegen/generate.h"

#include <algorithm>
#include <utility>

#include "doppio/core/cuda/codegen/kernels.h"

namespace doppio::cuda {
namespace {

// Scattered stores cost more than scattered loads, so threads move along the dimension in which
// the first output is contiguous.
LoopNest WithOutputInnermost(LoopNest nest) {
  const Strides& strides = nest.outputs.front().strides;
  const auto dimension = std::ranges::find(strides, 1) - strides.begin();
  if (dimension == std::ssize(strides)) return nest;
  const auto move_last = [dimension](std::vector<int64_t>& values) {
    std::rotate(values.begin() + dimension, values.begin() + dimension + 1, values.end());
  };
  move_last(nest.sizes);
  for (Access& input : nest.inputs) move_last(input.strides);
  for (Access& output : nest.outputs) move_last(output.strides);
  for (Affine& affine : nest.affines) move_last(affine.steps);
  return nest;
}

}  // namespace

std::string_view Prelude() {
  return
#include "prelude.inc"
      ;
}

std::optional<GeneratedKernel> GenerateKernel(const LoopNest& nest, const Target& target) {
  if (nest.row != 0) return RowKernel(nest, target);
  const LoopNest ordered = WithOutputInnermost(nest);
  if (std::optional<GeneratedKernel> tiled = TileKernel(ordered)) return tiled;
  return FlatKernel(ordered);
}

}  // namespace doppio::cuda
