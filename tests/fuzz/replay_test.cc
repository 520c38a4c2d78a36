#include <gtest/gtest.h>

#include <algorithm>
#include <random>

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

TEST(Fuzzing, MangledFormulasAreRunOrRefused) {
  const Target& target =
      *std::ranges::find_if(Targets(), [](const Target& t) { return t.name == "formulas"; });
  const std::vector<std::string> seeds = target.seeds();
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string text = seeds[random() % seeds.size()];
    const std::string& other = seeds[random() % seeds.size()];
    const std::string piece = other.substr(random() % other.size(), random() % 4);
    text.replace(random() % text.size(), random() % 4, piece);
    accepted += Accepts(target, text) ? 1 : 0;
  }
  EXPECT_GT(accepted, 100);
  EXPECT_LT(accepted, 4000);
}

}  // namespace
}  // namespace doppio::fuzz
