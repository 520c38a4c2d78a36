#include <gtest/gtest.h>

#include <algorithm>

#include "doppio/tests/fuzz/targets.h"

namespace doppio::fuzz {
namespace {

// A fuzzer whose seeds are refused at the door would find nothing behind it.
TEST(Fuzzing, SeedsGetPastTheParsers) {
  for (const Target& target : Targets()) {
    const std::vector<std::string> seeds = target.seeds();
    const auto accepted = std::ranges::count_if(
        seeds, [&](const std::string& seed) { return Accepts(target, seed); });
    const bool are_guesses = target.name == "operators" || target.name == "onnx";
    EXPECT_GE(accepted, std::ssize(seeds) / (are_guesses ? 4 : 1)) << target.name;
  }
}

}  // namespace
}  // namespace doppio::fuzz
