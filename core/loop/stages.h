#pragma once

#include <functional>
#include <vector>

#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio {

// A loop as simpler ones, which run in turn. Its operands are numbered: the inputs, the outputs,
// and then the temporaries.
struct Stages {
  struct Stage {
    LoopNest nest{};
    std::vector<int> inputs{};
    std::vector<int> outputs{};
    std::vector<int> affines{};  // The loop's number for each of the stage's.
  };

  static constexpr size_t kMostOperands = 512;  // Of one stage.

  std::vector<Stage> list;
  int num_inputs = 0;
  int num_outputs = 0;
  std::vector<int64_t> temporary_offsets;
  int64_t temporary_bytes = 0;

  // Of an operand, given the loop's. The temporaries start the scratch memory.
  void* AddressOf(int operand, const KernelCall& call) const {
    if (operand < num_inputs) return call.inputs[operand];
    if (operand < num_inputs + num_outputs) return call.outputs[operand - num_inputs];
    return static_cast<std::byte*>(call.scratch) +
           temporary_offsets[operand - num_inputs - num_outputs];
  }
};

enum class Cuts : uint8_t {
  // A stage has reductions of one phase, and what follows from them for each row.
  kBetweenPhases,
  // A stage is pointwise and perhaps ends in one reduction, its last result; or it is one indexed
  // load. Each value is computed only as often as it changes.
  kPlain,
  // The same, and what several stages need is stored for them, not computed again.
  kPlainAndShared,
};

// For one box of the nest, whose sizes are given. It holds whole rows.
DOPPIO_API Stages SplitIntoStages(const LoopNest& nest, const Shape& box, Cuts cuts);

// The kernel that runs each stage over its whole domain.
DOPPIO_API Kernel
ChainStages(Stages stages, KernelResources& resources,
            const std::function<Kernel(const LoopNest&, KernelResources&)>& prepare);

}  // namespace doppio
