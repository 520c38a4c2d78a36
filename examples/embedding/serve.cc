// One Predictor serves several threads, each with its own memory and its own batch size.

#include <future>
#include <iostream>
#include <numeric>
#include <vector>

#include "doppio/runtime/files.h"
#include "doppio/runtime/predictor.h"

using namespace doppio;

static float Answer(const Predictor& predictor, int64_t rows) {
  const TensorSpec spec = {DType::kFloat32, {rows, 2}};
  const std::vector<float> x(spec.size(), rows);
  std::vector<float> y(spec.size());
  NamedTensors outputs = {{"y", Tensor::Borrow(y.data(), spec)}};
  predictor.Run({{"x", Tensor::Borrow(x.data(), spec)}}, outputs);
  return std::reduce(y.begin(), y.end());
}

static void Serve(const char* net_file) {
  Net init_net;
  init_net.Add("GivenTensorFill", {}, {"bias"}, {{"shape", Ints{2}}, {"values", Floats{1, 2}}});
  const Predictor predictor(init_net, LoadNet(net_file), {.threads = 1});

  std::vector<std::future<float>> answers;
  for (const int64_t rows : {1, 2, 3, 4}) {
    answers.push_back(std::async(std::launch::async, Answer, std::cref(predictor), rows));
  }
  for (int rows = 1; auto& answer : answers)
    std::cout << rows++ << " rows: " << answer.get() << '\n';
}

int main(int argc, char** argv) try {
  Require(argc == 2, "usage: serve layer.pbtxt");
  Serve(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
