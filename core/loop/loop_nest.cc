#include "doppio/core/loop/loop_nest.h"

#include <algorithm>
#include <cstdlib>
#include <span>

namespace doppio {
namespace {

// The strides of each tensor, in the order in which they get to choose the order of dimensions. A
// reduction reads more than it writes; any other loop puts its stores first.
std::vector<Strides*> TensorStrides(LoopNest& nest) {
  const bool reduces = nest.row != 0;
  std::vector<Strides*> strides;
  for (Access& access : reduces ? nest.inputs : nest.outputs) strides.push_back(&access.strides);
  for (Access& access : reduces ? nest.outputs : nest.inputs) strides.push_back(&access.strides);
  return strides;
}

// Negative if dimension a belongs outside b, positive if inside, 0 if no tensor moves along both.
int CompareDimensions(std::span<Strides* const> tensors, size_t a, size_t b) {
  for (const Strides* strides : tensors) {
    const int64_t along_a = std::abs((*strides)[a]);
    const int64_t along_b = std::abs((*strides)[b]);
    if (along_a != 0 && along_b != 0 && along_a != along_b) return along_a > along_b ? -1 : 1;
  }
  return 0;
}

// An insertion sort, because the comparison is not a strict order.
std::vector<size_t> OrderDimensions(const Shape& sizes, std::span<Strides* const> tensors) {
  std::vector<size_t> order;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) continue;
    size_t place = order.size();
    for (size_t i = order.size(); i-- > 0;) {
      const int comparison = CompareDimensions(tensors, d, order[i]);
      if (comparison > 0) break;
      if (comparison < 0) place = i;
    }
    order.insert(order.begin() + static_cast<ptrdiff_t>(place), d);
  }
  return order;
}

}  // namespace

std::vector<AxisSet> Extents(const LoopNest& nest) {
  std::vector<AxisSet> extents;
  extents.reserve(nest.program.code.size());
  for (const Instruction& instruction : nest.program.code) {
    AxisSet axes = 0;
    if (instruction.reads_input()) axes = nest.AxesOf(nest.inputs[instruction.immediate].strides);
    if (instruction.reads_affine()) axes = nest.AxesOf(nest.affines[instruction.immediate].steps);
    for (const int32_t operand : instruction.operands()) axes |= extents[operand];
    extents.push_back(instruction.reduces() ? axes & ~nest.row : axes);
  }
  return extents;
}

int LastPhase(const LoopNest& nest) {
  const std::vector<int> phases = Phases(nest.program);
  int last = std::max(std::ranges::max(phases) - 1, 0);
  for (size_t i = 0; i < nest.outputs.size(); ++i) {
    if (!nest.IsOnePerRow(nest.outputs[i])) last = std::max(last, phases[nest.program.results[i]]);
  }
  return last;
}

LoopNest Collapse(LoopNest nest) {
  std::vector<Strides*> walkers = TensorStrides(nest);
  const std::vector<size_t> order = OrderDimensions(nest.sizes, walkers);
  for (Affine& affine : nest.affines) walkers.push_back(&affine.steps);

  Shape sizes;
  std::vector<size_t> innermost;  // Of each merged dimension, which takes its strides.
  const auto is_in_row = [row = nest.row](size_t d) { return (row & AxisBit(d)) != 0; };
  for (const size_t d : order) {
    const bool merges = !sizes.empty() && is_in_row(d) == is_in_row(innermost.back()) &&
                        std::ranges::all_of(walkers, [&](const Strides* strides) {
                          return (*strides)[innermost.back()] == (*strides)[d] * nest.sizes[d];
                        });
    if (merges) {
      sizes.back() *= nest.sizes[d];
      innermost.back() = d;
    } else {
      sizes.push_back(nest.sizes[d]);
      innermost.push_back(d);
    }
  }
  for (Strides* strides : walkers) {
    Strides collapsed;
    for (const size_t d : innermost) collapsed.push_back((*strides)[d]);
    *strides = sizes.empty() ? Strides{1} : std::move(collapsed);
  }
  nest.row = 0;
  for (size_t d = 0; d < sizes.size(); ++d) nest.row |= is_in_row(innermost[d]) ? AxisBit(d) : 0;
  nest.sizes = sizes.empty() ? Shape{1} : std::move(sizes);
  return nest;
}

}  // namespace doppio
