#pragma once

#include <gtest/gtest.h>

#include <iosfwd>
#include <string>
#include <vector>

#include "doppio/core/device.h"
#include "doppio/runtime/options.h"

namespace doppio::test {

// Where and how a test runs its nets.
struct Target {
  Device device{};
  std::string instruction_set{};  // Empty for the best.
  bool optimize = true;
};

std::ostream& operator<<(std::ostream& out, const Target& target);

// The CPU and the GPU, each optimized and not.
std::vector<Target> Devices();
// Those, and each lesser instruction set that this CPU has.
std::vector<Target> DevicesAndInstructionSets();

// Caps the instruction set, and skips aloud where there is no GPU.
class TargetTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static Device device() { return GetParam().device; }
  static Options options() { return {.device = device(), .optimize = GetParam().optimize}; }
};

}  // namespace doppio::test

// Runs the TEST_Ps of a TargetTest; filter them with "*/cpu*" or "*/cuda*".
#define DOPPIO_TEST_ON(targets, suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(targets), testing::PrintToStringParamName())
