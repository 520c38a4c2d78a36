#include "doppio/core/cpu/instruction_sets.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/core/error.h"

namespace doppio {
namespace {

// Best first, as in DOPPIO_DISPATCH.
#ifdef __aarch64__
constexpr std::array<std::string_view, 2> kNames = {"neon", "scalar"};
#else
constexpr std::array<std::string_view, 4> kNames = {"avx512", "avx2", "sse4", "scalar"};
#endif

std::atomic<size_t> best_allowed = 0;

// Each of Highway's targets needs the features of the lesser ones too.
size_t BestAvailable() {
#ifdef __x86_64__
  const bool sse4 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul") &&
                    __builtin_cpu_supports("aes");
  const bool avx2 = sse4 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("f16c");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return std::ranges::count(std::array{avx512, avx2, sse4}, false);
#elif defined(__aarch64__)
  return 0;
#else
  return kNames.size() - 1;
#endif
}

}  // namespace

std::vector<std::string> CpuInstructionSets() {
  return {kNames.begin() + BestAvailable(), kNames.end()};
}

void CapCpuInstructionSet(std::string_view name) {
  const auto* found = name.empty() ? kNames.begin() : std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    std::string known;
    for (const std::string_view set : kNames) known += StrCat(known.empty() ? "" : ", ", set);
    Fail("unknown instruction set '", name, "'; use one of: ", known);
  }
  best_allowed = found - kNames.begin();
}

size_t cpu::CurrentInstructionSet() { return std::max(BestAvailable(), best_allowed.load()); }

}  // namespace doppio
