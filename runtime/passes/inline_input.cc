#include "doppio/runtime/passes/inline_input.h"

#include "doppio/runtime/passes/passes.h"

namespace doppio {

size_t FindInput(const Graph& graph, const Node& loop, ValueId value, const AxisMap& map) {
  size_t place = 0;
  while (place < loop.inputs.size() &&
         !(loop.loop().inputs[place] == map && graph.SameElements(loop.inputs[place], value)))
    ++place;
  return place;
}

size_t AddInput(const Graph& graph, Node& loop, ValueId value, AxisMap map) {
  const size_t place = FindInput(graph, loop, value, map);
  if (place == loop.inputs.size()) {
    loop.inputs.push_back(value);
    loop.loop().inputs.push_back(std::move(map));
  }
  return place;
}

void InlineInput(const Graph& graph, Node& reader, size_t input, const Node& slice) {
  Program& program = reader.loop().program;
  std::vector<Instruction> code;
  const auto append = [&](Instruction instruction, std::vector<int32_t>& renamed) {
    for (int32_t& operand : instruction.operands()) operand = renamed[operand];
    renamed.push_back(static_cast<int32_t>(code.size()));
    code.push_back(instruction);
  };

  std::vector<int32_t> renamed;
  for (const Instruction& instruction : program.code) {
    append(instruction, renamed);
    if (!instruction.reads_input() || instruction.immediate != input) continue;
    const Instruction load = code.back();
    std::vector<int32_t> inner;
    for (const Instruction& part : slice.code()) {
      append(part, inner);
      if (!part.reads_input()) continue;
      // It takes over the indices, if there are any. Their check stays even where it needs none.
      code.back() = {load.primitive, part.dtype, load.args,
                     AddInput(graph, reader, slice.inputs[part.immediate],
                              slice.loop().inputs[part.immediate])};
    }
    renamed.back() = inner[slice.loop().program.results[0]];
  }
  program.code = std::move(code);
  for (int32_t& result : program.results) result = renamed[result];
  PruneNode(reader);
}

}  // namespace doppio
