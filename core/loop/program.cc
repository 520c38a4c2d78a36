#include "doppio/core/loop/program.h"

#include <bit>
#include <map>

namespace doppio {
namespace {

bool IsNumber(const Instruction& instruction, double number) {
  return instruction.primitive == Primitive::kConstant &&
         instruction.immediate == (instruction.dtype == DType::kFloat64
                                       ? std::bit_cast<uint64_t>(number)
                                       : std::bit_cast<uint32_t>(static_cast<float>(number)));
}

Program MergeEqualInstructions(const Program& program) {
  Program merged;
  std::map<Instruction, int32_t> known;
  std::vector<int32_t> renamed;
  renamed.reserve(program.code.size());
  const auto add = [&](const Instruction& instruction) {
    const auto [entry, is_new] = known.emplace(instruction, merged.code.size());
    if (is_new) merged.code.push_back(instruction);
    return entry->second;
  };
  for (Instruction instruction : program.code) {
    for (int32_t& arg : instruction.args) {
      if (arg >= 0) arg = renamed[arg];
    }
    if (instruction.primitive == Primitive::kSelect) {
      const Instruction& condition = merged.code[instruction.args[0]];
      if (condition.primitive == Primitive::kConstant) {
        renamed.push_back(instruction.args[condition.immediate != 0 ? 1 : 2]);
        continue;
      }
    }
    if (const auto [base, exponent, none] = instruction.args;
        instruction.primitive == Primitive::kPow) {
      const Instruction square = {Primitive::kMul, instruction.dtype, {base, base, none}};
      if (IsNumber(merged.code[exponent], 2)) instruction = square;
      if (IsNumber(merged.code[exponent], 3))
        instruction = {Primitive::kMul, square.dtype, {add(square), base, none}};
    }
    renamed.push_back(add(instruction));
  }
  for (const int32_t result : program.results) merged.results.push_back(renamed[result]);
  return merged;
}

Program DropUnneeded(const Program& program) {
  std::vector<bool> needed(program.code.size());
  for (const int32_t result : program.results) needed[result] = true;
  for (size_t i = program.code.size(); i-- > 0;) {
    for (const int32_t arg : program.code[i].args) {
      if (needed[i] && arg >= 0) needed[arg] = true;
    }
  }
  Program kept;
  std::vector<int32_t> renamed(program.code.size());
  for (size_t i = 0; i < program.code.size(); ++i) {
    if (!needed[i]) continue;
    renamed[i] = static_cast<int32_t>(kept.code.size());
    for (int32_t& arg : kept.code.emplace_back(program.code[i]).args) {
      if (arg >= 0) arg = renamed[arg];
    }
  }
  for (const int32_t result : program.results) kept.results.push_back(renamed[result]);
  return kept;
}

}  // namespace

Program Simplify(const Program& program) { return DropUnneeded(MergeEqualInstructions(program)); }

std::vector<int> Phases(const Program& program) {
  std::vector<int> phases;
  phases.reserve(program.code.size());
  for (const Instruction& instruction : program.code) {
    int phase = 0;
    for (const int32_t operand : instruction.operands()) phase = std::max(phase, phases[operand]);
    phases.push_back(phase + (instruction.reduces() ? 1 : 0));
  }
  return phases;
}

}  // namespace doppio
