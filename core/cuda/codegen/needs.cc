#include "doppio/core/cuda/codegen/needs.h"

#include <algorithm>

namespace doppio::cuda {
namespace {

// Past this many cases, the test would cost more than the loads that it saves.
constexpr size_t kMostCases = 8;

void AddCase(Need& need, const MaskValues& values) {
  const auto covers = [&](const MaskValues& other) { return std::ranges::includes(values, other); };
  if (std::ranges::any_of(need, covers)) return;
  std::erase_if(need,
                [&](const MaskValues& other) { return std::ranges::includes(other, values); });
  need.push_back(values);
  if (need.size() > kMostCases) need = {MaskValues{}};
}

}  // namespace

std::vector<Need> FindNeeds(const Program& program) {
  std::vector<Need> needs(program.code.size());
  for (const int32_t result : program.results) AddCase(needs[result], {});
  for (size_t i = program.code.size(); i-- > 0;) {
    const Instruction& instruction = program.code[i];
    const bool is_masked = instruction.primitive == Primitive::kSelect &&
                           program.code[instruction.args[0]].primitive == Primitive::kMask;
    for (size_t arg = 0; arg < instruction.args.size() && instruction.args[arg] >= 0; ++arg) {
      for (MaskValues values : needs[i]) {
        if (instruction.reduces()) values.clear();
        if (is_masked && arg > 0) {
          const uint64_t mask = program.code[instruction.args[0]].immediate;
          const bool chosen_by = arg == 1;
          if (values.emplace(mask, chosen_by).first->second != chosen_by) continue;
        }
        AddCase(needs[instruction.args[arg]], values);
      }
    }
  }
  return needs;
}

}  // namespace doppio::cuda
