#include "doppio/core/loop/loop.h"

#include <algorithm>
#include <utility>

namespace doppio {
namespace {

// Numbers things in the order of their first use.
uint64_t Renumber(uint64_t old_number, std::vector<int>& used) {
  const auto found = std::ranges::find(used, static_cast<int>(old_number));
  if (found != used.end()) return found - used.begin();
  used.push_back(static_cast<int>(old_number));
  return used.size() - 1;
}

template <class T>
std::vector<T> Pick(std::vector<T> all, const std::vector<int>& numbers) {
  std::vector<T> picked;
  picked.reserve(numbers.size());
  for (const int number : numbers) picked.push_back(std::move(all[number]));
  return picked;
}

}  // namespace

AxisSet AxesOf(const AxisMap& map) {
  AxisSet axes = 0;
  for (const int axis : map) axes |= axis >= 0 ? AxisBit(axis) : 0;
  return axes;
}

AxisMap IdentityMap(const Shape& shape) {
  AxisMap map(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) map[d] = shape[d] == 1 ? kNoAxis : static_cast<int>(d);
  return map;
}

AxisMap ReshapeMap(const AxisMap& map, const Shape& shape) {
  AxisMap reshaped(shape.size(), kNoAxis);
  auto next = map.begin();
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    while (*next == kNoAxis) ++next;
    reshaped[d] = *next++;
  }
  return reshaped;
}

Strides StepsInDomain(const Strides& steps, const AxisMap& map, size_t rank) {
  Strides in_domain(rank, 0);
  for (size_t d = 0; d < map.size(); ++d) {
    if (map[d] >= 0) in_domain[map[d]] += steps[d];
  }
  return in_domain;
}

Loop CopyLoop(DType dtype, const Shape& shape) {
  const Instruction load = {.primitive = Primitive::kLoad, .dtype = StorageOf(dtype)};
  return {shape, {{load}, {0}}, {IdentityMap(shape)}, {IdentityMap(shape)}};
}

std::vector<int> Prune(Loop& loop) {
  loop.program = Simplify(loop.program);
  std::vector<int> inputs;
  std::vector<int> affines;
  for (Instruction& instruction : loop.program.code) {
    if (instruction.reads_input()) {
      instruction.immediate = Renumber(instruction.immediate, inputs);
    } else if (instruction.reads_affine()) {
      instruction.immediate = Renumber(instruction.immediate, affines);
    }
  }
  loop.inputs = Pick(std::move(loop.inputs), inputs);
  loop.affines = Pick(std::move(loop.affines), affines);
  return inputs;
}

LoopNest Bind(const Loop& loop, const std::vector<Placement>& inputs,
              const std::vector<Placement>& outputs) {
  const auto accesses = [&](const std::vector<Placement>& tensors,
                            const std::vector<AxisMap>& maps) {
    std::vector<Access> all;
    all.reserve(tensors.size());
    for (const auto& [spec, strides, alignment] : tensors) {
      const AxisMap& map = maps[all.size()];
      Access& access = all.emplace_back(Access{
          StorageOf(spec->dtype), StepsInDomain(*strides, map, loop.domain.size()), alignment});
      for (size_t d = 0; d < map.size(); ++d) {
        if (map[d] >= kNoAxis) continue;
        access.index_strides.at(ByIndex(0) - map[d]) += (*strides)[d];
        access.index_reach += std::abs((*strides)[d]) * (spec->shape[d] - 1);
      }
    }
    return all;
  };
  return Collapse({loop.domain, loop.program, accesses(inputs, loop.inputs),
                   accesses(outputs, loop.outputs), loop.affines, loop.row});
}

}  // namespace doppio
