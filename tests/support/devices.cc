#include "doppio/tests/support/devices.h"

#include <ostream>

namespace doppio::test {

std::ostream& operator<<(std::ostream& out, const Target& target) {
  out << (target.device.is_cpu() ? "cpu" : "cuda");
  if (!target.instruction_set.empty()) out << '_' << target.instruction_set;
  return out << (target.optimize ? "" : "_unoptimized");
}

std::vector<Target> Devices() {
  return {{kCpu, "", true}, {kCpu, "", false}, {kCuda, "", true}, {kCuda, "", false}};
}

std::vector<Target> DevicesAndInstructionSets() {
  std::vector<Target> targets = Devices();
  const std::vector<std::string> sets = CpuInstructionSets();
  for (size_t i = 1; i < sets.size(); ++i) targets.push_back({kCpu, sets[i], true});
  return targets;
}

void TargetTest::SetUp() {
  if (const std::string why = WhyUnavailable(device()); !why.empty()) GTEST_SKIP() << why;
  CapCpuInstructionSet(GetParam().instruction_set);
}

void TargetTest::TearDown() { CapCpuInstructionSet(""); }

}  // namespace doppio::test
