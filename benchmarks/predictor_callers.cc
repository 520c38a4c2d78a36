// Prints the calls a second that one Predictor serves to one caller, and then to two. Each call
// uses one thread, and its tensors fit the cache.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <future>
#include <iostream>
#include <vector>

#include "doppio/runtime/predictor.h"
#include "doppio/runtime/testing.h"

namespace doppio {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::duration<double> kRound{0.2};
constexpr int kRounds = 5;
constexpr int64_t kRows = 64;
constexpr int64_t kColumns = 256;

Predictor MakePredictor(const Tensor& weights) {
  Workspace workspace;
  workspace.Feed("w", weights);
  Net net;
  net.Add("Mul", {"x", "w"}, {"product"});
  net.Add("Tanh", {"product"}, {"activated"});
  net.Add("Add", {"activated", "x"}, {"y"});
  return {std::move(workspace), net, {.threads = 1}};
}

double CallsPerSecond(const Predictor& predictor, const Tensor& weights) {
  const NamedTensors inputs = {{"x", RandomTensor({kRows, kColumns})}};
  NamedTensors outputs = predictor.Run(inputs);
  int64_t calls = 0;
  for (const auto end = Clock::now() + kRound; Clock::now() < end; ++calls) {
    predictor.Run(inputs, outputs);
  }
  const Reference reference = Elementwise([](float x, float w) { return std::tanh(x * w) + x; });
  const std::string difference =
      Difference(outputs["y"], reference({inputs.at("x"), weights})[0], {.absolute = 1e-6});
  Require(difference.empty(), "a wrong result: ", difference);
  return calls / kRound.count();
}

double Throughput(const Predictor& predictor, const Tensor& weights, int callers) {
  std::vector<std::future<double>> rates(callers);
  for (auto& rate : rates) {
    rate = std::async(std::launch::async, [&] { return CallsPerSecond(predictor, weights); });
  }
  double total = 0;
  for (auto& rate : rates) total += rate.get();
  return total;
}

// The best of several rounds, which alternate so that both meet the same state of the machine.
void Measure() {
  const Tensor weights = RandomTensor({kColumns});
  const Predictor predictor = MakePredictor(weights);
  double one = 0;
  double two = 0;
  for (int round = 0; round < kRounds; ++round) {
    one = std::max(one, Throughput(predictor, weights, 1));
    two = std::max(two, Throughput(predictor, weights, 2));
  }
  std::cout << one << ' ' << two << '\n';
}

}  // namespace
}  // namespace doppio

int main() try { doppio::Measure(); } catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
