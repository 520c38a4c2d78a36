#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iosfwd>
#include <iterator>
#include <map>
#include <random>
#include <set>
#include <string>

#include "doppio/core/net.h"
#include "doppio/core/tensor.h"

namespace doppio::test {

// Choices that a seed fixes with any standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(bits_() % limit); }
  int64_t Between(int64_t low, int64_t high) { return low + Below(high - low + 1); }
  bool Percent(int chance) { return Below(100) < chance; }

  template <class Range>
  auto Pick(const Range& range) {
    return *std::next(std::begin(range), Below(std::ssize(range)));
  }
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(std::ssize(choices))];
  }
  Ints Permutation(int size) {
    Ints order;
    for (int i = 0; i < size; ++i) order.insert(order.begin() + Below(i + 1), i);
    return order;
  }

 private:
  std::mt19937_64 bits_;
};

inline uint64_t FromEnvironment(const char* name, uint64_t fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : fallback;
}

// A net is valid in each scene. Its blobs have one dtype and rank in all, and differ in size.
inline constexpr int kScenes = 2;
using Specs = std::array<TensorSpec, kScenes>;

inline constexpr int64_t kMostElements = 100'000;

struct RandomNet {
  Net net;
  std::map<std::string, Specs> feeds{};
  // The results of reductions of floats, whose order is free. Each is written once, and is kept.
  std::set<std::string> sums{};
};

// With `mix_devices`, each operator is marked for the CPU or the GPU.
RandomNet MakeRandomNet(uint64_t seed, bool mix_devices);

// The types of which a long series of nets holds every one.
std::set<std::string> RandomOperatorTypes();

std::ostream& operator<<(std::ostream& out, const RandomNet& random);

}  // namespace doppio::test
