#include "doppio/core/cpu/instruction_sets.h"

#include <hwy/targets.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/core/error.h"

namespace doppio {
namespace {

struct InstructionSet {
  std::string_view name;
  int64_t target;  // One bit; the lower, the better.
};

constexpr InstructionSet kInstructionSets[] = {
    {"avx512", HWY_AVX3}, {"avx2", HWY_AVX2}, {"sse4", HWY_SSE4}, {"scalar", HWY_SCALAR}};

std::atomic<int64_t> allowed_targets = -1;

int64_t AvailableTargets() {
  static const int64_t targets = (hwy::SupportedTargets() | HWY_SCALAR) & HWY_TARGETS;
  return targets;
}

}  // namespace

std::vector<std::string> CpuInstructionSets() {
  std::vector<std::string> names;
  for (const auto& [name, target] : kInstructionSets) {
    if ((AvailableTargets() & target) != 0) names.emplace_back(name);
  }
  return names;
}

void CapCpuInstructionSet(std::string_view name) {
  if (name.empty()) {
    allowed_targets = -1;
    return;
  }
  std::string known;
  for (const InstructionSet& set : kInstructionSets) {
    if (set.name == name) {
      allowed_targets = ~(set.target - 1);
      return;
    }
    known += StrCat(known.empty() ? "" : ", ", set.name);
  }
  Fail("unknown instruction set '", name, "'; use one of: ", known);
}

size_t cpu::CurrentInstructionSet() {
  hwy::ChosenTarget choice;
  choice.Update(AvailableTargets() & allowed_targets);
  return choice.GetIndex();
}

}  // namespace doppio
